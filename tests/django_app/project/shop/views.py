from django.http import JsonResponse
from django.urls import path

import crosslock
from crosslock.django import atomic_lock

from .models import Account


def deposit(request):
    with atomic_lock("account") as held:
        Account.objects.create()
    if "fail" in request.GET:
        raise KeyError
    if "lose" in request.GET:
        held.set_max_hold(0.001)
        held.wait_lost()
    return JsonResponse({"free": crosslock.holder("account") is None})


urlpatterns = [path("", deposit)]
