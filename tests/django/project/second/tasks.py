from django.tasks import task


@task
def echo():
    return "the second app's"
