import dataclasses
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from colorfast import Classifier, build
from colorfast.reference_index.search import IndexData, ReferenceIndex
from tests.support import SEVEN

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def test_answers_and_certificates_are_the_cpus(classifier, digits):
    expected, actual = (own.pipeline.defend(digits[0], 0.3) for own in (classifier, Classifier("mnist", "cuda")))
    np.testing.assert_array_equal(actual.certified, expected.certified)
    np.testing.assert_array_equal(actual.class_ids, expected.class_ids)


@pytest.mark.parametrize("scale", [np.nan, np.inf, 0, 1e-40, 1, 1e37])
def test_every_reference_gives_its_class_whatever_the_front_does(scale):
    defense = Classifier("mnist", "cuda").pipeline
    size = (len(defense.index), *dataclasses.astuple(defense.spec.layers[0].shape))
    features = (np.random.default_rng(0).normal(size=size) * scale).astype(np.float32)
    np.testing.assert_array_equal(defense.recoloured_classes(features, np.arange(size[0])), defense.index.groups)


def test_searches_from_several_threads_are_the_cpus(classifier):
    data, groups = IndexData.open(classifier.bundle), classifier.pipeline.index.groups
    queries, index = np.array(data.embeddings), ReferenceIndex(data, on_gpu=True)
    with ThreadPoolExecutor(4) as pool:
        for found, _ in pool.map(lambda _: index.search(queries, groups), range(20)):
            np.testing.assert_array_equal(found, classifier.pipeline.index.search(queries, groups)[0])


def test_a_bundle_built_on_the_gpu_certifies_on_the_cpu(tmp_path, digit_model, digit_folders):
    options = {"epsilon": 0.05, "max_accuracy_loss": 50, "guide_settings": {"epochs": 100, "batch_size": 32}}
    answer = Classifier(build(digit_model, digit_folders, tmp_path / "out", device="cuda", **options)).classify(SEVEN)
    assert (answer.label, answer.certified_epsilon) == ("7", 0.05)
