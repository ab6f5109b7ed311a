"""The published protocols and the packaged sweeps, planned without their images."""

import pytest

from evergrow.lab.grid import PACKAGED, Sweep
from evergrow.lab.plan import Plan
from evergrow.lab.protocols import PROTOCOLS, open_protocol
from evergrow.lab.sweep import jobs
from evergrow.progress import Progress


def outline(protocol):
    return open_protocol(protocol, None, None, Progress(), fetch=False)


def departures(plan):
    return {each.setting: (each.published, each.used) for each in plan.departures}


@pytest.mark.parametrize(
    ("protocol", "recipe", "expected", "accuracy"),
    [
        (
            "cifar100",
            "convprompt",
            {"batch_size": 128, "epochs": 10, "attributes": "cifar100", "pixels": "unit"},
            0.8887,
        ),
        ("imagenet-r", "convprompt", {"clip_norm": 0, "backbone": "timm/vit_base_patch16_224.augreg_in21k"}, 0.7786),
        ("cub200", "convprompt", {"batch_size": 24, "epochs": 60, "learning_rate": 0.00009375}, 0.802),
        ("imagenet-r", "l2p-lgcl", {"pool_size": 30, "length": 20, "epochs": 50, "task_weight": 0.5}, 0.6251),
        ("cifar100", "dualprompt-lgcl", {"text_encoder": "openai/clip-vit-large-patch14-336", "epochs": 20}, 0.8723),
        ("imagenet-r", "dualprompt", {"learning_rate": 0.00046875, "expert_length": 20}, 0.6813),
        ("cifar100", "coda", {"batch_size": 128, "backbone": "timm/vit_base_patch16_224.augreg_in21k_ft_in1k"}, 0.8625),
    ],
)
def test_published_settings_and_figures(protocol, recipe, expected, accuracy):
    plan = Plan.of(outline(protocol), {"recipe": recipe})
    assert {key: plan.recipe.to_dict()[key] for key in expected} == expected
    assert (plan.published.quoted.average_accuracy, plan.published.assumed) == (accuracy, [])


def test_convprompt_on_cifar_takes_4000_steps():
    assert Plan.of(outline("cifar100"), {"recipe": "convprompt"}).steps() == 10 * 10 * 40


def test_every_departure_is_recorded():
    images = outline("cifar100")
    assert departures(Plan.of(images, {"recipe": "coda"})) == {}
    assert departures(Plan.of(images, {"recipe": "l2p", "batch_vote": "true"})) == {}
    assert departures(Plan.of(images, {"recipe": "l2p", "epochs": 1, "tasks": 7, "class_order": 1993, "seed": 4})) == {
        "batch_vote": (True, False),
        "epochs": (5, 1),
        "tasks": (10, 7),
        "class_order": ("natural", "seed 1993"),
    }
    assert departures(Plan.of(outline("imagenet-r"), {"recipe": "convprompt"})).keys() == {"attributes", "test_split"}


def test_only_what_was_published_is_quoted():
    def quoted(protocol, **asked):
        publication = Plan.of(outline(protocol), asked).published
        return publication and publication.quoted and publication.quoted.average_accuracy

    assert quoted("cifar100", recipe="convprompt", similarity="none") == 0.8891
    others = [{"recipe": "convprompt-lgcl"}, {"recipe": "default"}, {"head": "prototype"}, {"reference": "joint"}]
    assert [quoted("cifar100", **{"recipe": "l2p", **asked}) for asked in others] == [None] * 4
    assert [quoted(protocol, recipe="l2p") for protocol in ("cub200", "cifar100-tiny")] == [None] * 2
    assert "No settings are published" in Plan.of(outline("cub200"), {"recipe": "l2p"}).published.assumed[0]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_every_packaged_sweep_plans_different_runs_on_every_protocol(protocol):
    images = outline(protocol)
    for name in PACKAGED:
        planned = jobs(Sweep.open(name), images, {}, None)
        assert len({repr(job.recipe) for job in planned}) == len(planned) > 1
