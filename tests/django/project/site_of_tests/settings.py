import os

from psycopg.conninfo import conninfo_to_dict

INSTALLED_APPS = ["tasklet_container.django", "first", "second"]
TASKS = {"default": {"BACKEND": "tasklet_container.django.Backend", "QUEUES": ["default", "slow", "other"]}}
_database = conninfo_to_dict(os.environ["DATABASE_URL"])
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": _database.pop("dbname"),
        "OPTIONS": _database | {"application_name": "django"},
        "CONN_MAX_AGE": None,
    },
    "second": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"},
}
ROOT_URLCONF = "site_of_tests.urls"
SECRET_KEY = "none"
