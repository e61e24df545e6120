import numpy as np
import pytest
import torch
from torch.optim import lr_scheduler

from subtools.training.schedules import Schedule
from subtools.training.settings import SchedulerSettings
from subtools.training.task import Progress

STEPS, EPOCHS = 5, 10


def rates(**settings):
    schedule = Schedule(SchedulerSettings(**settings), 0.1)
    return np.array([schedule.rate(Progress(e, i, STEPS, EPOCHS)) for e in range(EPOCHS) for i in range(STEPS)])


def torch_rates(make, count=STEPS * EPOCHS, advance=lambda scheduler, step: scheduler.step()):
    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.zeros(1))], 0.1, momentum=0.9)
    scheduler, found = make(optimizer), []
    for step in range(count):
        found.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        advance(scheduler, step)
    return np.array(found)


def test_warm_restarts():
    by_epoch = torch_rates(lambda o: lr_scheduler.CosineAnnealingWarmRestarts(o, 3, 2, 4e-8), EPOCHS)
    by_step = torch_rates(lambda o: lr_scheduler.CosineAnnealingWarmRestarts(o, 3 * STEPS, 2, 4e-8))
    np.testing.assert_allclose(rates(name="warmR"), by_epoch.repeat(STEPS))
    np.testing.assert_allclose(rates(name="warmR", warmR={"lr_decay_step": 1}), by_step)
    np.testing.assert_allclose(rates(name="warmR", warmR={"lr_decay_step": 2})[:5], by_step[[0, 0, 2, 2, 4]])
    logged = rates(name="warmR", warmR={"T_max": 2, "T_mult": 1, "factor": 0.01, "log_decay": True, "eta_min": 1e-5})
    np.testing.assert_allclose(logged[:20:STEPS], [0.1, 1e-3, 1e-3, 1e-4])


def test_one_cycle():
    np.testing.assert_allclose(
        rates(name="one-cycle"), torch_rates(lambda o: lr_scheduler.OneCycleLR(o, 0.1, STEPS * EPOCHS))
    )


def test_warm_up_then_decay():
    cosine, exponential = (rates(name=name, warmup_epochs=2, final_lr=1e-4) for name in ("cosine", "exponential"))
    np.testing.assert_allclose(cosine[:10], np.linspace(0.01, 0.1, 10))
    np.testing.assert_allclose(cosine[10:], torch_rates(lambda o: lr_scheduler.CosineAnnealingLR(o, 39, 1e-4), 40))
    np.testing.assert_allclose(exponential[10:], np.geomspace(0.1, 1e-4, 40))


@pytest.mark.parametrize("metric", ["valid_loss", "valid_acc"])
def test_plateau(metric):
    values = 2 + np.random.default_rng(0).normal(size=60).cumsum() / 20
    options = {"patience": 2, "cooldown": 1, "factor": 0.5, "threshold": 0.01, "min_lr": 1e-4}
    expected = torch_rates(
        lambda o: lr_scheduler.ReduceLROnPlateau(o, "min" if "loss" in metric else "max", **options),
        60,
        lambda scheduler, step: scheduler.step(values[step]),
    )
    schedule = Schedule(SchedulerSettings(reduceP=options | {"metric": metric}), 0.1)
    for step, value in enumerate(values):
        assert schedule.rate(Progress(0, step, 60, 1)) == pytest.approx(expected[step])
        schedule.check({"loss": value, "acc": value})
    assert len(set(expected)) > 5


@pytest.mark.parametrize("start", [0.0, 0.3])
def test_one_cycle_moves_the_momentum_as_torchs_does(start):
    optimizer = torch.optim.AdamW([torch.nn.Parameter(torch.zeros(1))])
    theirs = lr_scheduler.OneCycleLR(optimizer, 0.1, STEPS * EPOCHS, pct_start=start)
    ours = Schedule(SchedulerSettings(name="one-cycle", one_cycle={"pct_start": start, "beta1": (0.85, 0.95)}), 0.1)
    for step in range(STEPS * EPOCHS - 1):
        # With no warm-up, torch starts one step past the peak.
        beta1 = ours.beta1(Progress(*divmod(step, STEPS), STEPS, EPOCHS))
        assert beta1 == pytest.approx(optimizer.param_groups[0]["betas"][0], abs=1e-9 if start else 3e-3)
        optimizer.step()
        theirs.step()


def test_step_decay_and_a_warm_up_in_steps():
    by_epoch = torch_rates(lambda o: lr_scheduler.StepLR(o, 2, 0.95), EPOCHS).repeat(STEPS)
    np.testing.assert_allclose(rates(name="step", step={"epochs": 2}, warmup_steps=2), [0.05, *by_epoch[1:]])
