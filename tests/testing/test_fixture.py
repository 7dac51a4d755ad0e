"""The pytest fixture `tasklets`, in an application that is not Django's."""

TASKS = """
    from tasklet_container import connect, tasklet

    container = connect(lazy=True, profile="shop")
    RATE = 2

    @tasklet(pool="pricing")
    def price(amount: int, settings: dict) -> int:
        return amount * RATE + len(settings)

    @tasklet
    async def delegate(amount: int) -> int:
        return await container.tasklet(price).acall(amount)
"""
TESTS = """
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    import pytest
    from sqlalchemy import create_engine
    from sqlalchemy.orm import Session
    from tasklet_container import NotFound, connect

    from api import tasks

    price = tasks.container.tasklet(tasks.price)

    def test_every_client_reaches_the_sandbox(tasklets, monkeypatch):
        monkeypatch.setattr(tasks, "RATE", 3)
        assert price.enqueue(1).result() == 3
        assert asyncio.run(connect().tasklet("api.delegate").acall(2)) == 6
        with ThreadPoolExecutor(4) as threads:
            assert list(threads.map(price.call, range(8))) == list(range(0, 24, 3))
        assert len(tasklets.ran("price")) == 10

    @pytest.mark.tasklets("api", settings={"a": 1})
    def test_an_entry_follows_a_sessions_commit(tasklets):
        session = Session(create_engine("sqlite://"))
        joined = price.options(connection=session)
        undone = joined.enqueue(1)
        session.rollback()
        with session.begin_nested():
            joined.enqueue(2)
        with session.begin_nested() as savepoint:
            joined.enqueue(3)
            savepoint.rollback()
        assert tasklets.ran() == []
        session.commit()
        session.connection()
        session.commit()
        assert [job.result() for job in tasklets.ran()] == [5]
        with pytest.raises(NotFound):
            undone.job()

    def test_afterwards_clients_are_real_again():
        with pytest.raises(Exception, match="No container is running"):
            connect()
"""


def test_an_applications_jobs_stay_in_its_tests(local_rig):
    rig = local_rig
    rig.write("src/api/__init__.py", "")
    rig.write("src/api/tasks.py", TASKS)
    rig.write("tests/test_api.py", TESTS)
    deployed = "apps: {api: {path: /srv/api, modules: api.tasks, venv: /srv/venv}}"
    real_settings = "settings: {api: {currency: EUR, key: '${A_SECRET_THAT_IS_UNSET}'}}"
    rig.profile("\n".join([deployed, "pools: {pricing: 1}", real_settings]), "shop")
    done = rig.run("pytest", "-q", "--strict-markers", "--tb=short", "-o", "pythonpath=src")
    assert "3 passed" in done.stdout, done.stdout
    assert not (rig.home / ".tasklets").exists()
