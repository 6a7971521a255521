"""The test that starts this project gives the rest of its settings as JSON."""

import json
import os

import pymysql

pymysql.install_as_MySQLdb()

SECRET_KEY = "for tests"
INSTALLED_APPS = ["crosslock.django", "shop"]
ROOT_URLCONF = "shop.views"
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
globals().update(json.loads(os.environ["SHOP_SETTINGS"]))
