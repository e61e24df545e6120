from subtools.training.monitoring.data_stalls import DataWaits


def test_a_run_that_mostly_waits_for_data_says_so_once(caplog):
    fed, starved = DataWaits(), DataWaits()
    for step in range(300):
        fed.note(100 if step == 0 else 0.1, 100 if step == 0 else 1)  # its workers were slow to start
    assert not caplog.text
    for _ in range(300):
        starved.note(0.8, 1)
    assert caplog.text.count("80% of") == 1
    assert "loader.num_workers" in caplog.text
