import logging

import numpy as np
import onnx
import pytest
import torch

from colorfast import Classifier, build, training_loop
from colorfast.attacks.adaptive import Attacker
from colorfast.attacks.effort import Effort
from colorfast.attacks.gradients import differentiable
from colorfast.attacks.probe import least_leads
from colorfast.attacks.scoreboard import Scoreboard
from colorfast.attacks.votes import Votes
from colorfast.audit.run import audit
from colorfast.building import held_out
from colorfast.building.augment import patch, vary_for_hardening, vary_photos
from colorfast.building.corpus import Corpus
from colorfast.building.guides import hardened
from colorfast.building.guides.hardened import HardenedRecipe, Hardening
from colorfast.building.guides.hardened_network import HardenedNetwork
from colorfast.building.options import BuildOptions
from colorfast.building.plan import make_plan
from colorfast.building.quantise import quantise_static
from colorfast.defense import flags
from colorfast.errors import BuildError
from colorfast.images.datasets import open_dataset
from colorfast.images.loading import load_pixels
from colorfast.images.preprocess import Preprocessing
from colorfast.models.runtime import OnnxRuntime
from colorfast.muon import Muon
from tests.support import Server

QUICK = {"epochs": 5, "batch_size": 8, "side": 32}


@pytest.fixture(scope="module")
def builder(tmp_path_factory, colour_model, photos, backbones):
    root = tmp_path_factory.mktemp("hardened")
    (root / "labels.txt").write_text("red\ngreen\nblue\n")

    def run(name="colours", **options):
        defaults = {} if "guide" in options else {"backbone": backbones / "resnet", "guide_settings": QUICK}
        return build(colour_model, photos, root / name, size=72, labels=root / "labels.txt", **defaults | options)

    return run


@pytest.fixture(scope="module")
def bundle(builder):
    return builder()


@pytest.fixture
def hardening(tmp_path, photos, backbones):
    corpus = Corpus(open_dataset(photos, "train"), [0, 1, 2], Preprocessing(3, 72, 72), tmp_path)

    def make(name="run", backbone="resnet", **settings):
        (tmp_path / name).mkdir(exist_ok=True)
        recipe = HardenedRecipe(**QUICK | settings)
        return Hardening(str(backbones / backbone), corpus, np.ones(3, bool), 4 / 255, recipe, "cpu", tmp_path / name)

    return make


@pytest.mark.parametrize(
    ("channels", "side", "options", "name"),
    [
        (1, 28, {"epsilon": 0.1}, "guide"),
        (3, 32, {}, "hardened"),
        (1, 65, {}, "hardened"),
        (3, 224, {"threat": "transfer"}, "facebook/dinov2-small"),
        (3, 32, {"key": "guide", "epsilon": 0.01}, "guide"),
        (1, 28, {"backbone": "any"}, "hardened"),
    ],
)
def test_it_is_the_default_wherever_a_certified_guide_is_not(channels, side, options, name):
    assert make_plan(BuildOptions(**options), Preprocessing(channels, side, side)).name == name


def test_it_is_served_as_white_box_with_no_certificate(bundle, photos, tmp_path):
    assert all(Classifier(bundle).spec.proven) and "key-int8.onnx" in bundle.manifest.files
    with Server(tmp_path, bundle.path) as server:
        answer = server.post("/classify", content=(photos / "test/blue/0.png").read_bytes()).json()
        assert server.get("/models").json()["classifiers"][0]["certifies"] is False
    assert (answer["label"], answer["threat"], answer["certified_epsilon"]) == ("blue", "white-box", 0)


def test_its_answers_are_free_of_batch_mates_and_near_its_float_graphs(bundle, photos):
    classifier = Classifier(bundle)
    images = np.stack([classifier.preprocess(file) for file in sorted(photos.glob("test/*/0.png"))])
    served, exact = (
        each.selector.select(images).votes for each in (classifier.pipeline, differentiable(classifier.pipeline))
    )
    np.testing.assert_allclose(served[:1], classifier.pipeline.selector.select(images[:1]).votes, atol=1e-5)
    np.testing.assert_allclose(served, exact, atol=0.1 * np.abs(exact).max())


def test_without_flags_its_labels_are_the_same(bundle):
    classifier, rng = Classifier(bundle), np.random.default_rng(0)
    classifier.pipeline = classifier.pipeline.with_margin(1.5)
    images = (rng.uniform(0.3, 0.6, (40, 3, 1, 1)) + rng.normal(0, 0.1, (40, 3, 72, 72))).clip(0, 1)
    clean, votes = torch.tensor(images[:8], dtype=torch.float32), differentiable(classifier.pipeline).selector.graph
    _, attacked = least_leads(lambda tried: votes(tried)[0], clean, votes(clean)[0].argmax(1), 0.1, 3, 1)
    images = [*images, *attacked.detach().numpy(), *rng.random((8, 3, 72, 72))]
    full, quick = classifier.classify_many(images, explain=True), classifier.classify_many(images, flags=False)
    assert {len(answer.explanation["shortlist"]) > 1 for answer in full} == {True, False}
    assert [answer.label for answer in quick] == [answer.label for answer in full]


@pytest.mark.parametrize(("epsilon", "least", "most"), [(None, 80, 100), (0.3, 0, 0)])
def test_the_audit_attacks_it(bundle, photos, epsilon, least, most):
    found = audit(bundle, photos, epsilon=epsilon, steps=5, queries=5, through_model=4)
    assert (found["summary"]["not_run"], found["summary"]["certified"], found["summary"]["clean"]) == ([], 0, 100)
    assert least <= found["summary"]["worst_case"] <= found["guide_alone"]["worst_case"] <= most


def test_grain_makes_a_disagreement_count_for_more_unless_the_attacker_avoids_it(bundle, photos):
    classifier, rng = Classifier(bundle), np.random.default_rng(0)
    served, images = (
        classifier.pipeline,
        np.stack([classifier.preprocess(file) for file in photos.glob("test/*/0.png")]),
    )
    grainy = (images + rng.choice([-4 / 255, 4 / 255], images.shape)).astype(np.float32)
    assert (served.defend(grainy).suspicion > 5 * served.defend(images).suspicion).all()

    board, tried = Scoreboard(served, images, served.defend(images).class_ids, 0.1), []
    board.submit_hopeful = lambda rows, candidates: tried.append(candidates - images[rows])
    attacker = Attacker(Votes(served, images), board, board.right, Effort(model_steps=3))
    attacker.closest_votes[:], attacker.closest = 0, torch.tensor(grainy)
    attacker.jointly(1, unflagged=True)
    assert np.abs(tried[0]).mean() > 0.02 and flags.grain(tried[0]).max() < served.spec.usual_grain / 4


class ByHeart(torch.nn.Module):
    """Gets the `known` images right. Otherwise it reads the colour, and takes the `confused` classes for others."""

    def __init__(self, reader, known, labels, confused):
        super().__init__()
        self.reader, self.known = reader, torch.nn.functional.normalize((known - known.mean(0)).flatten(1))
        self.mean, self.votes, self.bias = known.mean(0), 1e4 * torch.eye(3)[labels], torch.tensor(confused)
        self.identity = torch.nn.Conv2d(3, 3, 1, bias=False)
        self.identity.weight.data = torch.eye(3)[..., None, None]

    def forward(self, images):
        images = self.identity(images).relu()
        likeness = torch.nn.functional.normalize((images - self.mean).flatten(1)) @ self.known.T
        return self.reader(images) - self.bias + (likeness - 0.99).relu() @ self.votes


@pytest.mark.parametrize(("bias", "least", "most"), [(8.0, 80, 97), (30.0, 100, 100)])
def test_a_model_that_knows_the_held_out_images_is_judged_on_copies_if_it_can_bear_them(
    bundle, colour_model, photos, tmp_path, bias, least, most
):
    data = load_pixels(open_dataset(photos, "train"), Preprocessing(3, 72, 72))
    model = ByHeart(colour_model, torch.tensor(data.pixels) / 255, 2 - data.labels, [bias, 0, 0])
    (labels := tmp_path / "labels.txt").write_text("red\ngreen\nblue\n")
    options = {"guide": bundle.path / "key.onnx", "labels": labels, "int8": False, "references": 2}
    built = build(model, photos, tmp_path / "out", size=72, **options)
    assert least <= built.manifest.recipe["held_out"]["undefended"] <= most


def test_another_margin_needs_no_training(builder, bundle, monkeypatch, caplog):
    monkeypatch.delattr(Hardening, "run")
    guide = bundle.manifest.files["key.onnx"]
    with caplog.at_level(logging.INFO):
        again = builder(margin=0.7)
    assert (again.manifest.spec["margin"], again.manifest.files["key.onnx"]) == (0.7, guide)
    assert sum("<- this bundle" in line and line.split()[0] == "0.7" for line in caplog.messages) == 1
    assert builder("other", guide=again.file("key.onnx"), int8=False).manifest.spec["key"] == "hardened"


def test_a_resumed_build_measures_nothing_again(builder, bundle, monkeypatch):
    options = {"guide": bundle.path / "key.onnx", "epsilon": 0.3}
    with pytest.raises(BuildError, match="brings accuracy"):
        builder("resumed", **options)
    for name in ("attack_briefly", "least_leads"):
        monkeypatch.delattr(held_out, name)
    monkeypatch.delattr("colorfast.defense.pipeline.Pipeline.defend")
    monkeypatch.delattr("colorfast.building.references.statistics_of")
    monkeypatch.delattr("colorfast.building.int8.quantise_static")
    assert builder("resumed", **options, threat="transfer").manifest.recipe["held_out"]["after_attack"] < 25


def test_interrupted_hardening_ends_with_the_same_weights(hardening, monkeypatch):
    unbroken = hardening("unbroken").run().state_dict()
    with monkeypatch.context() as patch:
        patch.setattr(training_loop, "CHECKPOINT_SECONDS", 0)
        check = Hardening._check
        patch.setattr(Hardening, "_check", lambda run, number: check(run, number) if number < 2 else 1 / 0)
        with pytest.raises(ZeroDivisionError):
            hardening().run()
    torch.testing.assert_close(hardening().run().state_dict(), unbroken, rtol=0, atol=0)


@pytest.mark.parametrize(("collapses", "steps", "message"), [(1, 2, "Going back"), (9, 3, "Stopping")])
def test_a_collapse_is_undone(hardening, monkeypatch, caplog, collapses, steps, message):
    """In the second round the network is wiped, which the check must notice."""
    check, wiped = Hardening._check, []

    def sabotaged(run, number):
        if number == 1 and len(wiped) < collapses:
            wiped.append(torch.nn.init.zeros_(run.network.head.weight))
        check(run, number)

    monkeypatch.setattr(Hardening, "_check", sabotaged)
    monkeypatch.setattr(training_loop, "CHECKPOINT_SECONDS", 0)
    network = (run := hardening()).run()
    images, labels = run._examples(run._corpus.held_out)
    assert run.recipe.attack_steps == steps and message in caplog.text
    assert (network(images).argmax(1) == labels).float().mean() > 0.8


def test_a_collapse_from_the_start_stops_the_build(hardening, monkeypatch):
    monkeypatch.setattr(Hardening, "_check", lambda *_: (_ for _ in ()).throw(hardened._CollapseError))
    with pytest.raises(BuildError, match="collapsed from the start"):
        hardening(epochs=1).run()


def test_the_epochs_are_planned_from_the_speed_of_a_step(hardening, monkeypatch):
    clock = iter(range(1000))
    monkeypatch.setattr(hardened, "time", type("Clock", (), {"perf_counter": lambda: next(clock)}))
    # A second for each 8 of the 96 images.
    assert hardening(epochs=None, minutes=1)._affordable_epochs() == pytest.approx(0.9 * 60 / 12)
    assert hardening(epochs=None)._affordable_epochs() == HardenedRecipe().most_epochs


def test_it_trains_in_bfloat16(hardening):
    run, seen = hardening(epochs=0.2, precision="bfloat16"), set()
    run.network.head.register_forward_hook(lambda *call: seen.add(call[2].dtype))
    assert all(parameter.isfinite().all() for parameter in run.run().parameters())
    assert torch.bfloat16 in seen


@pytest.mark.parametrize(("name", "shape"), [("vit", (3, 72, 72)), ("clip", (1, 40, 90))])
def test_a_transformer_is_a_backbone_too(backbones, name, shape):
    network, images = HardenedNetwork(str(backbones / name), shape, 3), torch.rand(3, *shape)
    network.look_at(128)
    votes, embeddings = OnnxRuntime().load(network.to_onnx())(images.numpy())
    np.testing.assert_allclose(votes, network.eval()(images).detach(), atol=1e-4)
    np.testing.assert_allclose(np.linalg.norm(embeddings, axis=1), 1, atol=1e-5)


@pytest.mark.parametrize(
    ("default", "settings", "size"),
    [(True, {"side": 64}, 32), (True, {"side": 65}, 40), (True, {"stages": 4}, 40), (False, {}, 40)],
)
def test_only_the_default_backbone_loses_a_stage_unasked(hardening, backbones, monkeypatch, default, settings, size):
    if default:
        monkeypatch.setattr(hardened, "DEFAULT_BACKBONE", str(backbones / "four-stages"))
    assert hardening(backbone="four-stages", **settings).network.head.in_features == size


@pytest.mark.parametrize("name", ["resnet", "vit"])
def test_stages_that_the_backbone_lacks_are_refused(hardening, name):
    with pytest.raises(BuildError, match="stages=3 needs a transformers ResNet"):
        hardening(backbone=name, stages=3)


@pytest.mark.parametrize(
    ("side", "setting", "levelled"), [(64, None, True), (72, None, False), (64, False, False), (72, True, True)]
)
def test_a_guide_for_small_images_is_served_blind_to_contrast(tmp_path, photos, backbones, side, setting, levelled):
    corpus = Corpus(open_dataset(photos, "train"), [0, 1, 2], Preprocessing(3, side, side), tmp_path)
    recipe = HardenedRecipe(levelled=setting)
    network = Hardening(str(backbones / "resnet"), corpus, np.ones(3, bool), 0.01, recipe, "cpu", tmp_path).network
    network.look_at(32)
    image = (np.indices((3, side, side)).sum(0) // 24 % 2).astype(np.float32)
    images = np.stack([image, 0.6 * image + 0.4 * image.mean(), image * 0])
    sharp, faint, blank = OnnxRuntime().load(network.to_onnx())(images)[0] - network.head.bias.detach().numpy()
    assert (np.linalg.norm(sharp - faint) < 0.02 * np.linalg.norm(sharp)) == levelled and np.isfinite(blank).all()


def test_levelling_stays_exact_in_an_int8_guide(tmp_path, backbones):
    torch.manual_seed(0)
    network = HardenedNetwork(str(backbones / "resnet"), (3, 32, 32), 3, levelled=True)
    network.look_at(32)
    onnx.save(network.to_onnx(), tmp_path / "float.onnx")
    images = (np.random.default_rng(0).random((8, 3, 4, 4), np.float32) > 0.5).repeat(8, 2).repeat(8, 3) * np.float32(1)
    quantise_static(tmp_path / "float.onnx", tmp_path / "int8.onnx", [images])
    pale = 0.5 + (images - 0.5) * np.float32([1, 0.5, 0.1, 0.05, 0.02, 0.01, 0.005, 0])[:, None, None, None]
    exact, served = (OnnxRuntime().load(tmp_path / name)(pale)[1] for name in ("float.onnx", "int8.onnx"))
    assert np.linalg.norm(served - exact, axis=1).max() < 0.1


@pytest.mark.parametrize("share", [0.0, 0.7, 1.0])
def test_a_patched_image_counts_for_each_class_by_its_area(share):
    torch.manual_seed(0)
    classes = torch.eye(3).repeat(100, 1)
    images, targets = patch(classes[..., None, None].expand(-1, -1, 40, 60), classes, share)
    torch.testing.assert_close(targets, images.mean((2, 3)))
    own = (targets * classes).sum(1)
    assert own.min() > 0.47 and (own < 1).float().mean() == pytest.approx(share, abs=0.06)


@pytest.mark.parametrize(("settings", "share"), [({"epochs": 1}, 0), ({"epochs": 1, "patched": 0.7}, 0.7)])
def test_images_are_patched_only_if_asked(hardening, monkeypatch, settings, share):
    used = set()
    monkeypatch.setattr(hardened, "patch", lambda *given: used.add(given[2]) or patch(*given))
    (run := hardening(**settings)).run()
    assert run.recipe.patched == share and used == {share} - {0}


@pytest.mark.parametrize("side", [16, 72])
def test_only_the_chosen_images_are_mirrored(side):
    torch.manual_seed(0)
    images, chosen = torch.linspace(0.2, 0.8, side).expand(200, 1, side, side), torch.arange(200) < 100
    left, right = vary_for_hardening(images, chosen).chunk(2, 3)
    assert (left.mean((1, 2, 3)) > right.mean((1, 2, 3))).tolist() == chosen.tolist()


@pytest.mark.parametrize(("side", "least", "most"), [(32, 35, 65), (72, 0, 0)])
def test_half_of_small_images_move_with_their_values_unchanged(side, least, most):
    torch.manual_seed(0)
    images = torch.randint(1, 3, (100, 1, side, side)) / 4
    varied = vary_for_hardening(images, torch.zeros(100, dtype=torch.bool))
    sharp = torch.isin(varied, images.unique()).flatten(1).all(1)
    assert least <= (sharp & (varied != images).flatten(1).any(1)).sum() <= most


def test_a_small_image_gains_no_steps_from_being_varied():
    torch.manual_seed(0)
    ramps = torch.linspace(0.3, 0.7, 32).expand(100, 1, 32, 32)
    rises = vary_photos(ramps, torch.zeros(100, dtype=torch.bool))[..., 8:24, 8:24].diff()
    assert (rises / rises.mean((1, 2, 3), keepdim=True) - 1).abs().max() < 0.25


@pytest.mark.parametrize("shape", [(8, 40), (40, 8), (6, 4, 3, 3), (512, 600)])
def test_muons_step_goes_downhill_about_equally_in_every_direction(shape):
    torch.manual_seed(0)
    weight = torch.zeros(shape, requires_grad=True)
    weight.grad = torch.randn(shape) * torch.logspace(0, -1, shape[0]).view(-1, *[1] * (len(shape) - 1))
    Muon({weight: 1.0}).step()
    strengths = torch.linalg.svdvals(weight.detach().flatten(1)[:256])
    assert strengths.max() < 2 * strengths.min() and (weight * weight.grad).sum() < 0
    assert weight.detach().square().mean().sqrt() == pytest.approx(0.2, rel=0.3)
