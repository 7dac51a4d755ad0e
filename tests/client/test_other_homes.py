def test_a_run_is_an_ordinary_client_of_another_homes_container(make_rig):
    here, there = make_rig(), make_rig()
    there.plugin("far", "@tasklet\ndef answer(): return 42")
    here.plugin("near", "@tasklet\ndef ask(home: str): return connect(home).tasklet('answer').call()")
    far = there.start()
    assert here.start().tasklet("ask").call(str(there.home)) == 42
    assert far.jobs(tasklet="answer")[0].asked_by.startswith("user ")
