"""Planning the published protocols and the packaged sweeps, which needs none of their images."""

import pytest

from evergrow.research.bench.plan import make_plan
from evergrow.research.bench.protocols import PROTOCOLS, open_protocol
from evergrow.research.bench.sweep import PACKAGED_SWEEPS, open_sweep, plan_jobs
from evergrow.utils.reporting import Progress

L2P_DEPARTURES = {"head_start", "later_classes"}
DUALPROMPT_DEPARTURES = L2P_DEPARTURES | {"later_experts", "expert_prefixes"}


def placeholder_images(protocol):
    return open_protocol(protocol, None, None, Progress(), fetch=False)


def plan_for(protocol, **options):
    return make_plan(placeholder_images(protocol), options)


def assert_has_settings(plan, expected):
    settings = plan.recipe.to_dict()
    assert {key: settings.get(key) for key in expected} == expected


def departures_of(plan):
    """Return the published and the used value of each departure."""
    return {departure.setting: (departure.published, departure.used) for departure in plan.departures}


@pytest.mark.parametrize(
    ("protocol", "recipe", "settings", "accuracy"),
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
def test_a_papers_recipe_gets_its_published_settings_and_figure(protocol, recipe, settings, accuracy):
    plan = plan_for(protocol, recipe=recipe)
    assert_has_settings(plan, settings)
    assert plan.published.quoted.average_accuracy == accuracy
    assert bool(plan.published.assumed) == ("lgcl" in recipe)


def test_changing_the_method_keeps_the_rest_of_the_recipe():
    with_l2p = plan_for("cifar100-tiny", recipe="fast", method="l2p").recipe
    frozen = plan_for("cifar100-tiny", recipe="fast", reference="frozen").recipe
    assert with_l2p.name == "fast"
    assert with_l2p.model.resize == frozen.model.resize
    assert with_l2p.training == frozen.training


def test_the_frozen_reference_keeps_the_settings_that_apply_to_it():
    plan = plan_for(
        "cifar100-tiny", recipe="classic", details="true", cosine_scale=5, least_share=0, reference="frozen"
    )
    assert_has_settings(plan, {"method": "none", "details": True, "cosine_scale": 5, "least_share": None})


def test_convprompt_on_cifar_takes_4000_steps():
    assert plan_for("cifar100", recipe="convprompt").steps() == 10 * 10 * 40


@pytest.mark.parametrize(
    ("protocol", "options", "values"),
    [
        ("cifar100", {"recipe": "convprompt"}, ["epoch_cosine", 0.05, True, "bicubic", None]),
        ("cifar100", {"recipe": "coda"}, ["quarter_cosine", 0.08, False, "bilinear", 10]),
        ("imagenet-r", {"recipe": "coda", "tasks": 20}, ["quarter_cosine", 0.08, True, "bilinear", 5]),
    ],
)
def test_each_paper_gets_its_own_schedule_and_augmentation(protocol, options, values):
    keys = ["schedule", "min_crop_area", "margin", "resample", "components"]
    assert_has_settings(plan_for(protocol, **options), dict(zip(keys, values, strict=True)))


@pytest.mark.parametrize(
    ("seed", "first_labels"),
    [(0, [0, 1, 2, 3]), (1, [53, 37, 65, 51])],  # the second is from random.seed(1), then random.shuffle
)
def test_coda_shuffles_the_classes_for_every_seed_but_0(seed, first_labels):
    sequence = plan_for("cifar100", recipe="coda").sequence
    first_classes = sequence.for_seed(seed).classes[0][:4]
    assert [sequence.images.train.classes.index(name) for name in first_classes] == first_labels


@pytest.mark.parametrize(
    ("protocol", "recipe", "source", "values"),
    [
        ("cifar100", "dualprompt-lgcl", "supplement", [20, 0.005, 0.4, 0.6]),
        ("cifar100", "dualprompt-lgcl-code", "code", [5, 0.0028125, 0.323, 0.137]),
        ("imagenet-r", "dualprompt-lgcl", "supplement", [50, 0.005, 0.3, 0.7]),
        ("imagenet-r", "dualprompt-lgcl-code", "code", [50, 0.00046875, 0.3, 0.7]),
    ],
)
def test_lgcls_supplement_and_its_code_have_separate_recipes(protocol, recipe, source, values):
    plan = plan_for(protocol, recipe=recipe)
    keys = ["epochs", "learning_rate", "task_weight", "class_weight"]
    assert_has_settings(plan, dict(zip(keys, values, strict=True)))
    assert [word for word in ("supplement", "code") if word in plan.published.source] == [source]


@pytest.mark.parametrize(
    ("protocol", "options", "expected"),
    [
        ("cifar100", {"recipe": "coda"}, {"head_start", "last_partial_batch"}),
        ("cifar100", {"recipe": "coda", "class_order": "natural"}, {"head_start", "last_partial_batch", "class_order"}),
        ("cifar100", {"recipe": "l2p", "batch_vote": "true"}, L2P_DEPARTURES),
        ("cifar100", {"recipe": "dualprompt-lgcl"}, DUALPROMPT_DEPARTURES | {"batch_vote"}),
        ("cifar100", {"recipe": "dualprompt", "batch_vote": "true"}, DUALPROMPT_DEPARTURES),
        ("imagenet-r", {"recipe": "dualprompt-lgcl"}, DUALPROMPT_DEPARTURES | {"test_split"}),
        ("imagenet-r", {"recipe": "convprompt"}, {"attributes", "test_split", "train_keys", "similarity_mean"}),
        ("cifar100", {"recipe": "convprompt", "similarity": "none", "train_keys": "false"}, {"similarity"}),
    ],
)
def test_every_departure_is_listed(protocol, options, expected):
    assert departures_of(plan_for(protocol, **options)).keys() == expected


def test_a_departure_has_the_published_and_the_used_value():
    departures = departures_of(plan_for("cifar100", recipe="l2p", epochs=1, tasks=7, class_order=1993, seed=4))
    assert {key: departures[key] for key in departures.keys() - L2P_DEPARTURES} == {
        "batch_vote": (True, False),
        "epochs": (5, 1),
        "tasks": (10, 7),
        "class_order": ("natural", "seed 1993"),
    }


def test_the_small_protocol_takes_375_steps_per_task_and_holds_test_images_back():
    plan = plan_for("cifar100-small", recipe="convprompt")
    assert plan.steps() == 3750
    assert len(plan.sequence.tasks) == 10
    assert len(plan.sequence.images.train) == 20_000
    first_task = plan.sequence.tasks[0]
    assert len(first_task.train) == 2000
    assert len(first_task.test) == 200
    assert len(first_task.held_back) == 800


def test_a_shrunk_protocol_is_a_departure_and_quotes_nothing():
    plan = make_plan(placeholder_images("cifar100").shrink(20, 5), {"recipe": "convprompt"})
    departures = departures_of(plan)
    assert departures["shrunk_by"] == (None, "--classes 20 --per-class 5")
    assert departures["train_images"] == (50_000, 100)
    assert departures["test_images"] == (10_000, 100)
    assert plan.published.quoted is None


def test_limits_that_leave_out_nothing_still_quote_the_paper():
    images = placeholder_images("cifar100").shrink(100, 500)
    assert make_plan(images, {"recipe": "convprompt"}).published.quoted


def test_a_shrunk_protocol_keeps_two_classes_per_task():
    images = placeholder_images("cifar100-tiny").shrink(4, None)
    assert len(make_plan(images, {}).sequence.tasks) == 2


def test_the_quoted_figure_depends_on_the_settings():
    plan = plan_for("cifar100", recipe="convprompt", similarity="none")
    assert plan.published.quoted.average_accuracy == 0.8891


@pytest.mark.parametrize(
    ("protocol", "options"),
    [
        ("cifar100", {"recipe": "convprompt-lgcl"}),
        ("cifar100", {"recipe": "default"}),
        ("cifar100", {"recipe": "l2p", "head": "prototype"}),
        ("cifar100", {"recipe": "l2p", "reference": "joint"}),
        ("cub200", {"recipe": "l2p"}),
    ],
)
def test_an_unpublished_experiment_quotes_no_figure(protocol, options):
    assert plan_for(protocol, **options).published.quoted is None


def test_a_small_protocol_has_no_publication():
    assert plan_for("cifar100-tiny", recipe="l2p").published is None


def test_a_plan_says_when_no_settings_were_published():
    assert "No settings are published" in plan_for("cub200", recipe="l2p").published.assumed[0]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_every_packaged_sweep_plans_distinct_runs_on_every_protocol(protocol):
    images = placeholder_images(protocol)
    for name in PACKAGED_SWEEPS:
        jobs = plan_jobs(open_sweep(name), images, {}, None)
        assert len(jobs) > 1
        assert len({repr(job.recipe) for job in jobs}) == len(jobs)


@pytest.mark.parametrize("protocol", ["cifar100", "imagenet-r", "cifar100-small"])
@pytest.mark.parametrize(
    ("name", "studied"),
    [
        ("convprompt-lambda", {"drift_penalty"}),
        ("convprompt-similarity", {"similarity", "attributes"}),
        ("convprompt-sources", {"similarity", "attributes"}),
        ("lgcl-grid", {"guidance", "length", "selected"}),
        ("lgcl-losses", {"guidance", "task_weight", "class_weight"}),
        ("lgcl-encoders", {"guidance", "text_encoder"}),
        ("lgcl-control", {"guidance", "shuffled_names"}),
    ],
)
def test_a_sweeps_cells_differ_only_in_what_it_studies(protocol, name, studied):
    values_by_key = {}
    for job in plan_jobs(open_sweep(name), placeholder_images(protocol), {}, [0]):
        for key, value in job.recipe.to_dict().items():
            values_by_key.setdefault(key, set()).add(value)
    assert {key for key, values in values_by_key.items() if len(values) > 1} == studied


@pytest.mark.parametrize("protocol", ["cifar100", "imagenet-r", "cifar100-small"])
def test_the_sweep_of_the_penalty_does_not_clip_gradients(protocol):
    jobs = plan_jobs(open_sweep("convprompt-lambda"), placeholder_images(protocol), {}, [0])
    assert {job.recipe.to_dict()["clip_norm"] for job in jobs} == {0}
