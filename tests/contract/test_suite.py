"""The contract suite can fail, and asks of an adapter only what it declares."""

from tests.support.windows import IS_WINDOWS


def test_each_fault_is_caught_by_the_test_for_it(site):
    from tests.contract import database, faulty

    kinds = [kind for module in (faulty, database) for kind in vars(module).values() if hasattr(kind, "caught_by")]
    kinds = [kind for kind in kinds if not (IS_WINDOWS and kind.name == "public")]  # Its fault is a file's mode.
    site.register(
        absent="no_such_module:Adapter", **{kind.name: f"{kind.__module__}:{kind.__name__}" for kind in kinds}
    )
    expected = [("test_it_loads", "absent"), *((kind.caught_by, kind.name) for kind in kinds)]
    suite = site.contract("-k", " or ".join(f"{test}[{name}" for test, name in expected))
    assert suite.returncode == 1
    failed = [line for line in suite.stdout.splitlines() if " FAILED " in line]
    assert [name for test, name in expected if not any(f"{test}[{name}" in line for line in failed)] == []


def test_an_adapter_that_only_reads_supplies_a_sample_and_its_config(site):
    site.register(readonly="tests.contract.faulty:ReadOnly")
    suite = site.contract("-k", "readonly")
    assert suite.returncode == 0, suite.stdout
    assert "test_reading_needs_only_the_streams[readonly] PASSED" in suite.stdout
    assert "test_the_conversation_comes_back" not in suite.stdout


def test_an_adapter_whose_sessions_are_rows_in_a_configured_database_passes(site):
    site.register(rows="tests.contract.database:Rows")
    suite = site.contract("-k", "[rows")
    assert suite.returncode == 0, suite.stdout
    assert "test_a_failed_write_leaves_nothing[rows] PASSED" in suite.stdout
