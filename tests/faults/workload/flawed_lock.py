"""A small Redis lock with crosslock's interface and one flaw, to show that the checker can fail.

With the flaw "none" it is correct, which shows that the flaw is what the checker objects to.
"""

import asyncio
import contextlib
import time
from dataclasses import dataclass
from urllib.parse import parse_qs, urlsplit

import flawed_recipes
import redis.asyncio
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

import crosslock

IF_OWNER = "if redis.call('GET',KEYS[1])~=ARGV[1] then return 0 end "
RENEW = IF_OWNER + "return redis.call('PEXPIRE',KEYS[1],ARGV[2])"
DELETE = "return redis.call('DEL',KEYS[1])"
# KEYS[2] is the set of readers, scored by when each runs out.
READERS = (
    "local t=redis.call('TIME') local now=t[1]*1000+math.floor(t[2]/1000) "
    "redis.call('ZREMRANGEBYSCORE',KEYS[2],0,now) "
)
IF_NO_READER = "if redis.call('EXISTS',KEYS[2])==1 then return 0 end "
IF_NO_WRITER = "if redis.call('EXISTS',KEYS[1])==1 then return 0 end "
IF_READING = "if not redis.call('ZSCORE',KEYS[2],ARGV[1]) then return 0 end "
TAKE = "return redis.call('SET',KEYS[1],ARGV[1],'NX','PX',ARGV[2])"
READ = "redis.call('ZADD',KEYS[2],now+ARGV[2],ARGV[1]) return 1"
LEAVE = "return redis.call('ZREM',KEYS[2],ARGV[1])"
DELETE_READERS = "return redis.call('DEL',KEYS[2])"
COUNT = "return redis.call('INCR',KEYS[1])"
CLOCK = "local t=redis.call('TIME') return t[1]..string.format('%06d',t[2])"


class FlawedClient:
    def __init__(self, url, flaw):
        parts = urlsplit(url)
        self.redis = redis.asyncio.Redis(host=parts.hostname, port=parts.port, retry=Retry(NoBackoff(), 0))
        self.ttl_ms = 1000 * int(parse_qs(parts.query)["ttl"][0])
        self.flaw = flaw

    def lock(self, name, timeout, metadata, shared=False):
        is_reader = shared and self.flaw != "readers-take-turns"
        return (Reader if is_reader else Hold)(self, name, timeout, metadata, self.ttl_ms)

    def once(self, name, within, retry, timeout):
        return flawed_recipes.once(self, name, within, retry, timeout)

    def elect(self, name, lead):
        return flawed_recipes.elect(self, name, lead)

    async def send(self, *command):
        try:
            return await self.redis.execute_command(*command)
        except redis.RedisError as cause:
            raise crosslock.StoreError(str(cause), retryable=True) from None


@dataclass
class Hold:
    client: FlawedClient
    name: str
    timeout: float
    owner: str
    ttl_ms: int
    valid_until: float = float("inf")
    slot = None

    @property
    def lost(self):
        return time.monotonic() >= self.valid_until

    @property
    def _scripts(self):
        """To take, renew and free it."""
        free = DELETE if self.client.flaw == "no-owner-check" else IF_OWNER + DELETE
        return READERS + IF_NO_READER + TAKE, RENEW, free

    async def _run(self, script):
        keys = self.name, f"{self.name}:readers"
        return await self.client.send("EVAL", script, 2, *keys, self.owner, self.ttl_ms)

    async def _lease(self, script):
        sent = time.monotonic()
        if not await self._run(script) or self.lost:
            return False
        start = time.monotonic() if self.client.flaw == "validity-from-reply" else sent
        self.valid_until = start + 0.95 * self.ttl_ms / 1000
        return True

    async def renew(self):
        if not await self._lease(self._scripts[1]):
            self.valid_until = 0

    async def _keep_renewing(self):
        while not self.lost:
            await asyncio.sleep(0.3 * self.ttl_ms / 1000)
            with contextlib.suppress(crosslock.StoreError):
                await self.renew()

    async def acquire_async(self):
        deadline = time.monotonic() + self.timeout
        while not await self._lease(self._scripts[0]):
            if time.monotonic() >= deadline:
                raise crosslock.LockTimeout("busy")
            await asyncio.sleep(0.02)
        self._renewing = asyncio.create_task(self._keep_renewing())
        return self

    async def fencing_token(self):
        script = COUNT if self.client.flaw == "token-not-durable" else CLOCK
        token = int(await self.client.send("EVAL", script, 1, "fence"))
        if self.client.flaw == "reader-reuses-token":
            await self.client.send("SET", f"{self.name}:token", token)
        await self.renew()
        if self.lost:
            raise crosslock.LockLost("lost")
        return token

    async def wait_lost(self, _timeout):
        return self.lost

    async def release(self):
        self._renewing.cancel()
        lost, freed = self.lost, False
        with contextlib.suppress(crosslock.StoreError):
            freed = await self._run(self._scripts[2])
        if lost or not freed:
            raise crosslock.LockLost("lost")


class Reader(Hold):
    @property
    def _scripts(self):
        free = DELETE_READERS if self.client.flaw == "reader-frees-all" else LEAVE
        return READERS + IF_NO_WRITER + READ, READERS + IF_READING + READ, free

    async def fencing_token(self):
        if self.client.flaw == "reader-reuses-token":
            return int(await self.client.send("GET", f"{self.name}:token") or 1)
        return await super().fencing_token()
