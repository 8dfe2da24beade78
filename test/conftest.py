from pathlib import Path

import pytest

# These start first, so that the short files can fill the gaps and both workers end together.
LONGEST = ("accuracy", "distill_runs", "parity", "node_replay", "node_hall", "compact_accuracy", "mapper", "node_live")


def pytest_addoption(parser):
    parser.addoption("--without-torch", action="store_true", help="Skip the tests that fail to import torch.")


def pytest_collection_modifyitems(items):
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    ranks = {f"test_{name}": rank for rank, name in enumerate(LONGEST)}
    items.sort(key=lambda item: (ranks.get(item.path.stem, len(ranks)), item.path not in slow))


def _skip_without_torch(node, outcome):
    report = outcome.get_result()
    if node.config.getoption("--without-torch") and report.failed and "No module named 'torch'" in report.longreprtext:
        report.outcome, report.longrepr = "skipped", (str(node.path), 0, "needs torch")


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report(collector):
    _skip_without_torch(collector, (yield))


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    _skip_without_torch(item, (yield))


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA GPU")


@pytest.fixture(scope="session")
def shared():
    """The folder of large reference data, which lies beside the checkout on machines that have it."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the reference data beside the checkout")
    return folder
