"""The published protocols and the packaged sweeps, planned without their images."""

import pytest

from evergrow.research.bench.grid import PACKAGED, Sweep
from evergrow.research.bench.plan import Plan
from evergrow.research.bench.protocols import PROTOCOLS, open_protocol
from evergrow.research.bench.sweep import jobs
from evergrow.utils.progress import Progress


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
    assert plan.published.quoted.average_accuracy == accuracy
    assert bool(plan.published.assumed) == ("lgcl" in recipe)


def test_a_method_is_never_given_another_recipe():
    method, frozen = (
        Plan.of(outline("cifar100-tiny"), {"recipe": "fast", **asked}).recipe
        for asked in ({"method": "l2p"}, {"reference": "frozen"})
    )
    assert (method.name, method.model.resize, method.training) == ("fast", frozen.model.resize, frozen.training)


def test_the_frozen_reference_keeps_the_settings_that_it_has_too():
    asked = {"recipe": "classic", "details": "true", "cosine_scale": 5, "least_share": 0, "reference": "frozen"}
    settings = Plan.of(outline("cifar100-tiny"), asked).recipe.to_dict()
    assert [settings.get(key) for key in ("method", "details", "cosine_scale", "least_share")] == [
        "none",
        True,
        5,
        None,
    ]


def test_convprompt_on_cifar_takes_4000_steps():
    assert Plan.of(outline("cifar100"), {"recipe": "convprompt"}).steps() == 10 * 10 * 40


def test_each_paper_gets_its_own_schedule_and_views():
    def used(protocol, recipe, **asked):
        settings = Plan.of(outline(protocol), {"recipe": recipe, **asked}).recipe.to_dict()
        return [settings.get(key) for key in ("schedule", "min_crop_area", "margin", "resample", "components")]

    assert used("cifar100", "convprompt") == ["epoch_cosine", 0.05, True, "bicubic", None]
    assert used("cifar100", "coda") == ["quarter_cosine", 0.08, False, "bilinear", 10]
    assert used("imagenet-r", "coda", tasks=20) == ["quarter_cosine", 0.08, True, "bilinear", 5]


def test_coda_shuffles_the_classes_for_every_seed_but_0():
    split = Plan.of(images := outline("cifar100"), {"recipe": "coda"}).sequence
    firsts = [[images.train.classes.index(name) for name in split.for_seed(seed).classes[0][:4]] for seed in (0, 1)]
    assert firsts == [[0, 1, 2, 3], [53, 37, 65, 51]]  # random.seed(1), then random.shuffle


@pytest.mark.parametrize(
    ("protocol", "supplement", "code"),
    [
        ("cifar100", [20, 0.005, 0.4, 0.6], [5, 0.0028125, 0.323, 0.137]),
        ("imagenet-r", [50, 0.005, 0.3, 0.7], [50, 0.00046875, 0.3, 0.7]),
    ],
)
def test_lgcls_supplement_and_its_code_are_told_apart(protocol, supplement, code):
    for recipe, source, expected in (
        ("dualprompt-lgcl", "supplement", supplement),
        ("dualprompt-lgcl-code", "code", code),
    ):
        plan = Plan.of(outline(protocol), {"recipe": recipe})
        settings = plan.recipe.to_dict()
        assert [settings[key] for key in ("epochs", "learning_rate", "task_weight", "class_weight")] == expected
        assert [word for word in ("supplement", "code") if word in plan.published.source] == [source]


def test_every_departure_is_recorded():
    def named(protocol, recipe, **asked):
        return departures(Plan.of(outline(protocol), {"recipe": recipe, **asked})).keys()

    l2p = {"head_start", "later_classes"}
    dualprompt = l2p | {"later_experts", "expert_prefixes"}
    assert named("cifar100", "coda") == {"head_start", "last_partial_batch"}
    assert named("cifar100", "coda", class_order="natural") > {"class_order"}
    assert named("cifar100", "l2p", batch_vote="true") == l2p
    assert named("cifar100", "dualprompt-lgcl") == dualprompt | {"batch_vote"}
    assert named("cifar100", "dualprompt", batch_vote="true") == dualprompt | {"voting_images"}
    assert named("imagenet-r", "dualprompt-lgcl") == dualprompt | {"test_split"}
    assert named("imagenet-r", "convprompt") == {"attributes", "test_split", "train_keys", "similarity_mean"}
    assert named("cifar100", "convprompt", similarity="none", train_keys="false") == {"similarity"}
    asked = {"recipe": "l2p", "epochs": 1, "tasks": 7, "class_order": 1993, "seed": 4}
    found = departures(Plan.of(outline("cifar100"), asked))
    assert {key: found[key] for key in found.keys() - l2p} == {
        "batch_vote": (True, False),
        "epochs": (5, 1),
        "tasks": (10, 7),
        "class_order": ("natural", "seed 1993"),
    }


def test_the_small_protocol_takes_375_steps_a_task_and_holds_test_images_back():
    plan = Plan.of(images := outline("cifar100-small"), {"recipe": "convprompt"})
    assert (plan.steps(), len(plan.sequence.tasks), len(images.train)) == (3750, 10, 20_000)
    assert list(map(len, plan.sequence.tasks[0])) == [2000, 200, 800]


def test_a_shrunk_protocol_is_a_departure_and_quotes_nothing():
    plan = Plan.of(outline("cifar100").shrunk(20, 5), {"recipe": "convprompt"})
    found = departures(plan)
    assert (found["shrunk_by"][1], found["train_images"], found["test_images"][1]) == (
        "--classes 20 --per-class 5",
        (50_000, 100),
        100,
    )
    assert plan.published.quoted is None
    assert Plan.of(outline("cifar100").shrunk(100, 500), {"recipe": "convprompt"}).published.quoted
    assert len(Plan.of(outline("cifar100-tiny").shrunk(4, None), {}).sequence.tasks) == 2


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


@pytest.mark.parametrize("protocol", ["cifar100", "imagenet-r", "cifar100-small"])
@pytest.mark.parametrize(
    ("name", "studied"),
    [
        ("convprompt-lambda", {"drift_penalty"}),
        ("convprompt-similarity", {"similarity", "attributes"}),
        ("convprompt-sources", {"similarity", "attributes"}),
        ("lgcl-grid", {"guidance", "length", "selected"}),
        ("lgcl-losses", {"guidance", "task_weight", "class_weight"}),
        ("lgcl-encoders", {"text_encoder"}),
    ],
)
def test_a_sweeps_cells_differ_only_in_what_it_studies(protocol, name, studied):
    cells = [job.plan.recipe.to_dict() for job in jobs(Sweep.open(name), outline(protocol), {}, [0])]
    keys = {key for cell in cells for key in cell}
    assert {key for key in keys if len({cell[key] for cell in cells if key in cell}) > 1} == studied
    assert name != "convprompt-lambda" or cells[0]["clip_norm"] == 0
