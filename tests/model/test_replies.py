"""What mypy cannot check of the replies' declarations."""

import pytest

from tasklet_container import Job
from tasklet_container.client.jobs import _Field
from tasklet_container.model.jobs import Error, JobView, Progress
from tasklet_container.model.replies import TaskletView


@pytest.mark.parametrize("reply", [JobView, Error, Progress, TaskletView])
def test_no_method_of_a_dict_hides_a_field(reply):
    assert not set(reply.__struct_fields__) & set(dir(dict))


def test_the_attributes_of_a_job_are_fields_of_its_reply():
    attributes = {name for name, value in vars(Job).items() if isinstance(value, _Field)}
    assert "state" in attributes and attributes <= set(JobView.__struct_fields__)
