import os

from psycopg.conninfo import conninfo_to_dict

INSTALLED_APPS = ["tasklet_container.django", "orders"]
TASKS = {"default": {"BACKEND": "tasklet_container.django.Backend", "QUEUES": ["default", "emails"]}}

_database = conninfo_to_dict(os.environ["DATABASE_URL"])
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": _database.pop("dbname"),
        "OPTIONS": _database,
        "CONN_MAX_AGE": 600,
        "CONN_HEALTH_CHECKS": True,
    }
}

ROOT_URLCONF = "mysite.urls"
ALLOWED_HOSTS = ["localhost", "127.0.0.1"]
SECRET_KEY = os.environ.get("SECRET_KEY", "for this example alone")
