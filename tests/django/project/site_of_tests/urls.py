from django.tasks import task

urlpatterns = []


@task
def beside_the_views():
    return "found"
