"""What `subtools info` tells of a model."""

from pathlib import Path
from typing import Any

from subtools.backend.backend import Backend
from subtools.backend.conditions import figures_text
from subtools.files.records import read_json
from subtools.reports.text_table import aligned
from subtools.tasks.speaker.model.description import ModelDescription
from subtools.tasks.speaker.model.shipped import own_backend


def summarize(path: Path) -> dict[str, Any]:
    """The weights are read, so that a damaged model is refused. A blueprint is not run."""
    model = ModelDescription(path)
    settings, manifest, epochs = model.settings, model.manifest, model.directory.epochs()
    finished = bool(model.export) or model.directory.final.exists() or not epochs
    epoch, position = "final" if finished else str(epochs[-1]), model.position(None)
    identity, parameters = model.identity(epoch, position), None
    if not model.export:
        from subtools.tasks.speaker.model.network import count_parameters

        parameters = count_parameters(model, epoch)
    backend = Backend.load(folder) if (folder := own_backend(path)) else None
    results = read_json(path / "results.json") if (path / "results.json").is_file() else None
    return {
        "format_version": manifest["format_version"],
        "id": identity,
        "encoder": settings.encoder,
        "channels": settings.channels,
        "pooling": settings.pooling,
        "parameters": parameters,
        "dim": settings.embd_dim,
        "position": position,
        "sample_rate": model.frontend.rate if model.frontend.takes_audio else None,
        "frontend": model.frontend.describe(),
        "epochs": max(epochs, default=None),
        "finished": finished and (bool(model.export) or not model.unfinished()),
        "imported": manifest.get("imported"),
        "export": model.export,
        "backend": backend
        and {
            "steps": backend.describe(),
            "calibrated": backend.calibration is not None,
            "thresholds": backend.thresholds,
            "cautions": backend.cautions("eer", "far"),
            "conditions": backend.conditions and backend.conditions.to_json(),
            "fits_model": backend.model in (None, identity),
        },
        "results": results and {name: results.get(name) for name in ("eer", "min_dcf", "p_target", "synthetic")},
    }


def summary_text(facts: dict[str, Any]) -> str:
    size = f", {facts['parameters']:,} parameters" if facts["parameters"] else ""
    shown = {
        "network": f"{facts['encoder']} of {facts['channels']} channels, {facts['pooling']} pooling{size}",
        "embedding": f"{facts['dim']} dimensions, at the position {facts['position']}",
        "front end": facts["frontend"],
    }
    if facts["imported"] and facts["export"]:
        shown["network"] = "an ONNX graph"
    if facts["epochs"]:
        shown["trained"] = f"{facts['epochs']} epochs" + ("" if facts["finished"] else "; not finished")
    if origin := facts["imported"]:
        shown["imported"] = f"from {origin['toolkit']}, {origin['checkpoint']}"
        shown |= {name: origin[name] for name in ("name", "licence") if origin.get(name)}
    if facts["export"]:
        shown["exported"] = f"ONNX, {facts['export']['precision']}"
    backend = facts["backend"] or {"steps": "none: cosine scores", "thresholds": {}, "fits_model": True}
    shown["back end"] = backend["steps"] + ("" if backend["fits_model"] else "; fitted to other weights, so not usable")
    shown["thresholds"] = "none"
    if marks := backend["thresholds"]:
        shown["thresholds"] = (
            f"eer {marks['eer']:.2f}; far {marks['far']:.2f}, for {marks['far_rate']:.2%} false accepts"
        )
    if "default" in marks:
        shown["thresholds"] = f"default {marks['default']:.2f}; {shown['thresholds']}"
    if ranges := backend.get("conditions"):
        shown["fitted on"] = ", ".join(figures_text(name, low, high) for name, (low, _, high) in ranges.items())
    if backend.get("cautions"):
        shown["caution"] = "; ".join(backend["cautions"])
    if (results := facts["results"]) and backend["fits_model"]:
        shown["result"] = f"EER {results['eer']:.2f}%" + (", on synthetic speech" if results["synthetic"] else "")
    return "\n".join(aligned([*shown.items(), ("id", facts["id"])]))
