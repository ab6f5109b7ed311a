"""`Classifier.preview`: what `learn` would do with some data, without doing it."""

from pathlib import Path

from evergrow.data.images.boxes import Region
from evergrow.data.labelled import LabelledImages
from evergrow.encoders.passes import Passes
from evergrow.model import advice, reports
from evergrow.model.learning_plan import plan_learning
from evergrow.model.model import Model
from evergrow.results import Preview
from evergrow.utils.hardware import current_ranks
from evergrow.utils.reporting import Progress, collect_warnings


def preview(
    model: Model,
    images: LabelledImages,
    progress: Progress,
    *,
    source: Path | None,
    again: bool,
    warnings: list[str],
    report: Path | None,
) -> Preview:
    """Plan a task and decode its images, so that this raises the errors about the data that `learn` would raise.

    `warnings` are those from opening the data, which say what was left out.
    """
    with collect_warnings(warnings):
        plan = plan_learning(images, model, source, again)
        if plan.images:
            model.recipe.check_classes(plan.images.classes, model.classes.indices)
            advice.warn_before_learning(model, plan, has_source=source is not None)
            Passes(progress).check_readable([plan.images], current_ranks(), "Checking")
        box_count = sum(isinstance(plan.images[index], Region) for index in range(len(plan.images)))

    provenance = images.provenance
    counts = dict(zip(plan.images.classes, plan.images.counts(), strict=True))
    result = Preview(
        layout=provenance.layout,
        files=[str(file) for file in provenance.files],
        unread_fields=list(provenance.unread_fields),
        counts={name: count for name, count in counts.items() if count},
        boxes=box_count,
        moved=len(plan.moving),
        already_learned=plan.already_learned,
        corrected=plan.corrected,
        warnings=warnings,
    )
    if report:
        reports.write_preview(report, result, plan.images)
    return result
