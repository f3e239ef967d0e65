from colorfast.attacks import effort
from colorfast.attacks.effort import Effort
from colorfast.attacks.gradients import differentiable


def test_a_digit_model_gets_the_full_effort(guided):
    assert Effort.plan(differentiable(guided)) == Effort()
    assert Effort.plan(differentiable(guided), attacked=5000).through_model == 5000


def test_a_costly_model_cuts_only_the_attacks_that_pass_through_it(guided, monkeypatch):
    monkeypatch.setattr(effort, "_cost", lambda graph, shape: 500 if graph == guided.logits else 1)
    planned = Effort.plan(guided)
    assert (planned.attacked, planned.steps) == (1000, 50)
    assert planned.through_model <= 20 and planned.model_steps <= 12
    asked = Effort.plan(guided, attacked=400, steps=7, through_model=900)
    assert (asked.samples, asked.through_model, asked.steps, asked.model_steps) == (400, 400, 7, 7)
