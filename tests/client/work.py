"""The plugin that most behaviour tests use, and the files through which they watch and steer its runs."""

from tests.support.rig import until

WORK = """
    import asyncio

    calls = 0

    def mark(marks, label):
        with open(marks, "a") as file:
            file.write(f"{label}\\n")

    def marked(marks):
        return Path(marks).read_text().split()

    def pause(marks, monitor):
        while not os.path.exists(f"{marks}.open"):
            monitor.sleep(0.01)

    def step(marks: str, label: str, gated: bool = False, *, monitor):
        mark(marks, label)
        if gated:
            monitor.begin("Waiting", total=2)
            monitor.worked()
            pause(marks, monitor)
        return label

    def variant(name, **options):
        def run(marks: str, label: str, gated: bool = False, *, monitor):
            return step(marks, label, gated, monitor=monitor)

        run.__name__ = run.__qualname__ = name
        return tasklet(**options)(run)

    note = variant("note")
    single = variant("single", pool="single")
    pair = variant("pair", concurrency=2)
    paced = variant("paced", rate="2/s")
    once = variant("once", at_most_once=True)

    @tasklet
    def echo(value=None, token=None):
        return value

    @tasklet
    def repeat(text: str, times: int):
        return text * times

    @tasklet
    def divide(a: int, b: int):
        return a // b

    @tasklet
    def count():
        global calls
        calls += 1
        return [os.getpid(), calls]

    @tasklet(retries=2, backoff="20ms")
    def flaky(failures: int, monitor):
        print("attempt", monitor.attempt)
        if monitor.attempt <= failures:
            raise OSError(f"attempt {monitor.attempt}")
        return monitor.attempt

    @tasklet(retries=1, backoff="1h")
    def backs_off():
        raise OSError("later")

    @tasklet(retries=5)
    def aborts():
        raise Abort("no use", result={"rows": 3})

    @tasklet
    def defers(monitor):
        if monitor.attempt < 3:
            raise Defer("10ms")
        return monitor.attempt

    @tasklet
    def needs_open(marks: str):
        return Path(f"{marks}.open").read_text()

    @tasklet
    def tally(marks: str, monitor):
        monitor.values["rows"] += 1
        pause(marks, monitor)
        return dict(monitor.values)

    @tasklet
    def delegate(target: str, kwargs: dict = {}, options: dict = {}, actor: str | None = None, *, monitor):
        owner = monitor.container.actor(actor) if actor else monitor.container
        return owner.tasklet(target).options(**options).call(**kwargs)

    @tasklet
    def wait_for(marks: str, monitor):
        pause(marks, monitor)
        job, kind = Path(f"{marks}.open").read_text().split()
        return getattr(monitor.container, kind)(int(job)).wait().id

    @tasklet
    def calls_back(marks: str, monitor):
        job = monitor.container.tasklet("echo").options(lock=marks).submit()
        job.add_done_callback(lambda done: mark(marks, done.state))
        asyncio.run(monitor.container.tasklet("echo").acall())  # By now the container has seen the callback.

    @tasklet
    async def gives_up(marks: str, monitor):
        waiting = asyncio.ensure_future(monitor.container.tasklet("echo").options(delay="1h").submit())
        for gate in ("cancel", "end"):
            await asyncio.to_thread(pause, f"{marks}-{gate}", monitor)
            waiting.cancel()

    @tasklet(concurrency=2)
    def nest(depth: int, monitor):
        return depth and 1 + monitor.container.tasklet("nest").call(depth - 1)

    @tasklet(pool="single")
    async def gathers(n: int, monitor):
        half = monitor.container.tasklet("half")
        return sum(await asyncio.gather(*(half.acall(2 * each) for each in range(n))))

    @tasklet(pool="single")
    def half(n: int):
        return n // 2

    @run_on_queue("letters", topic="urgent")
    def post(letter, monitor):
        return step(**letter, monitor=monitor)

    @run_on_event("invoice.paid")
    def thank(event):
        return [event.name, event.data]

    @run_on_event("invoice.paid")
    def book(event):
        return "booked"
"""


def start(rig, settings=""):
    rig.settings(settings)
    rig.profile("pools: {single: 1}")
    rig.plugin("work", WORK)
    container = rig.without_built_ins().start()
    assert not rig.plugin_status("work")["error"], rig.log
    return container


class Marks:
    """Runs append their labels to a file, and gated ones go on once the test opens the gate."""

    def __init__(self, rig, name="marks"):
        self.rig, self.name = rig, name

    def submit(self, tasklet, label, gated=False, **options):
        return self.rig.client.tasklet(tasklet).options(**options).submit(self.name, label, gated)

    def block(self, tasklet, label="blocker", **options):
        """A job that has begun, and waits at the gate."""
        job = self.submit(tasklet, label, True, **options)
        until(lambda: label in self.seen)
        return job

    @property
    def seen(self):
        return self.rig.read(self.name).split()

    def open(self, text=""):
        self.rig.write(f"{self.name}.open", text)
