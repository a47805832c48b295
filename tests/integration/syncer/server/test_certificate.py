"""Whichever process shows it, the syncer's certificate is from the CA that API servers have."""

import asyncio
import ssl

from tenantry.kube.kinds import SECRETS
from tenantry.kube.objects import Key, secret_data
from tests.support.stacks import HOME
from tests.support.syncing import until

CA = Key(HOME, "syncer-ca")


async def stored(syncing):
    return secret_data(await syncing.host.get(SECRETS, CA) or {}).get("tls.crt")


async def is_verified(syncing, authority):
    """By its address alone, as an API server dials a kubelet."""
    callback, tls = syncing.served.callback, ssl.create_default_context(cadata=authority.decode())
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    try:
        _, writer = await asyncio.open_connection(callback.address, callback.port, ssl=tls)
    except ssl.SSLCertVerificationError:
        return False
    writer.close()
    return True


async def test_it_outlasts_the_process_and_follows_a_new_ca(syncing):
    await syncing.start()
    first = await stored(syncing)
    assert await is_verified(syncing, first)
    await syncing.restart()
    assert await is_verified(syncing, first)

    await syncing.host.delete_object(SECRETS, await syncing.host.get(SECRETS, CA))
    await until(lambda: syncing.served and syncing.served.callback.authority != first)
    assert await is_verified(syncing, await stored(syncing))
    assert not await is_verified(syncing, first)
    await until(syncing.is_asked)
