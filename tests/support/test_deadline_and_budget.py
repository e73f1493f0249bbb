"""Deadlines, time slices and work budgets, on a fake clock."""

import math
from types import SimpleNamespace

import pytest

import circuitc
from circuitc.support.budget import Budget
from circuitc.support.deadline import Deadline, DeadlineExceededError, TimeSlice
from circuitc.support.progress import ProgressTask


@pytest.fixture
def fake_time(monkeypatch):
    now = SimpleNamespace(wall=100.0, cpu=5.0)
    module = SimpleNamespace(monotonic=lambda: now.wall, process_time=lambda: now.cpu)
    monkeypatch.setattr("circuitc.support.deadline.time", module)
    return now


def test_deadline_expires_exactly_after_its_duration(fake_time):
    deadline, unlimited = Deadline(2), Deadline(None)
    fake_time.wall += 1.5
    deadline.check_timeout()
    assert deadline.remaining_seconds == 0.5
    fake_time.wall += 0.5
    with pytest.raises(DeadlineExceededError):
        deadline.check_timeout()
    assert unlimited.remaining_seconds == math.inf


@pytest.mark.parametrize("seconds", [math.nan, "3"])
def test_deadline_rejects_a_duration_that_is_not_a_number(seconds):
    with pytest.raises(circuitc.InputError, match="time limit"):
        Deadline(seconds)


@pytest.mark.parametrize(("wall", "cpu", "expected"), [(4, 0, 2), (9, 0, 1), (4, 3, -1)])
def test_time_slice_ends_at_the_earlier_limit(fake_time, wall, cpu, expected):
    time_slice = TimeSlice(wall_seconds=10, cpu_seconds=2)
    fake_time.wall += wall
    fake_time.cpu += cpu
    assert time_slice.remaining_seconds == expected


def test_step_limit_applies_only_to_the_copy(fake_time):
    progress, deadline = ProgressTask("Searching", None), Deadline(1)
    limited = deadline.with_step_limit(progress, "untangling_steps", "the search")
    with circuitc.limits(untangling_steps=10):
        deadline.spend_steps(1000)
        limited.spend_steps(10)
        assert progress.completed == 10
        with pytest.raises(circuitc.LimitError, match="the search needs 11"):
            limited.spend_steps(1)
    fake_time.wall += 1
    with pytest.raises(DeadlineExceededError):
        limited.spend_steps(1)


def test_budget_counts_work_in_its_progress_task():
    progress = ProgressTask("Mapping", 8)
    budget = Budget(8, progress)
    budget.spend_work(6)
    assert (budget.spent, progress.completed, budget.remaining_fraction) == (6, 6, 0.25)
    budget.spend_work(3)
    assert budget.remaining_fraction == 0
