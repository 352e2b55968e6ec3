"""Reading tokens and certificates, from wherever a kubeconfig says they are. All of it blocks."""

import base64
import math
import ssl
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from urllib.parse import quote

from scheduler.kube.client.exec_plugin import run_plugin
from scheduler.kube.client.kubeconfig import KubeContext, UserEntry
from scheduler.kube.client.tls import new_context
from scheduler.model.errors import UserError
from scheduler.model.text import printable

#: Seconds between reads of files that may rotate. A kubelet renews a token minutes before its end.
REREAD_PERIOD = 60.0


@dataclass(frozen=True, repr=False)
class Identity:
    """The headers and TLS context that authenticate a request. Times are Unix times."""

    token: str
    #: Authorization and impersonation.
    headers: tuple[tuple[str, str], ...]
    tls: ssl.SSLContext
    renew_at: float
    expires_at: float = math.inf


@dataclass(frozen=True, repr=False)
class _Pem:
    """A certificate or a key, and the file that it came from if any."""

    data: bytes
    path: Path | None = None


def read_identity(context: KubeContext, *, secure: bool) -> Identity:
    """Return the identity, with no secret unless the connection is `secure`. Raises UserError."""
    try:
        return _read_identity(context, secure=secure)
    except UserError as error:
        raise UserError(printable(f"{context.origin}: {error}")) from None


def _read_identity(context: KubeContext, *, secure: bool) -> Identity:
    cluster, user, directory = context.cluster, context.user, context.user_directory
    if not secure:
        # Like kubectl, send no secret in the clear.
        tls = _tls_context(None, None, None, verify=True)
        return Identity("", _checked(_impersonation(user)), tls, renew_at=math.inf)
    if user.auth_provider:
        raise UserError("auth-provider is not supported; use an exec plugin, such as kubelogin")

    authority = _pem(
        "certificate-authority",
        cluster.certificate_authority_data,
        cluster.certificate_authority,
        context.cluster_directory,
    )
    certificate = _pem(
        "client-certificate", user.client_certificate_data, user.client_certificate, directory
    )
    key = _pem("client-key", user.client_key_data, user.client_key, directory)
    token = user.token
    if user.token_file:
        token = _read("token file", directory / user.token_file).decode(errors="replace")

    renew_at, expires_at = time.time() + REREAD_PERIOD, math.inf
    if user.exec and not (token or certificate or user.username):
        status = run_plugin(user.exec, context, authority.data if authority else b"")
        token, renew_at = status.token or "", math.inf
        if status.client_certificate_data and status.client_key_data:
            certificate = _Pem(status.client_certificate_data.encode())
            key = _Pem(status.client_key_data.encode())
        if status.expiration_timestamp:
            expires_at = status.expiration_timestamp.timestamp()
            renew_at = expires_at - min(REREAD_PERIOD, (expires_at - time.time()) / 2)

    token = token.strip()
    headers = _checked((*_authorization(token, user), *_impersonation(user)))
    tls = _tls_context(authority, certificate, key, verify=not cluster.insecure_skip_tls_verify)
    return Identity(token, headers, tls, renew_at, expires_at)


def _checked(headers: tuple[tuple[str, str], ...]) -> tuple[tuple[str, str], ...]:
    if not all(value.isprintable() for _, value in headers):
        raise UserError("the token or the impersonated user holds a control character")
    return headers


def _read(what: str, path: Path) -> bytes:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UserError(f"cannot read {what} {path}: {error.strerror}") from None
    if not data.strip():
        raise UserError(f"{what} {path} is empty")
    return data


def _pem(field: str, data: bytes, file: str, directory: Path) -> _Pem | None:
    if data:
        return _Pem(data)
    return _Pem(_read(field, directory / file), directory / file) if file else None


def _authorization(token: str, user: UserEntry) -> tuple[tuple[str, str], ...]:
    if token:
        return (("Authorization", f"Bearer {token}"),)
    if user.username:
        pair = base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
        return (("Authorization", f"Basic {pair}"),)
    return ()


def _impersonation(user: UserEntry) -> tuple[tuple[str, str], ...]:
    headers = [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return tuple((name, value) for name, value in headers if value)


# Connections are pooled by context, so unchanged files must give the same one.
@lru_cache(maxsize=2)
def _tls_context(
    authority: _Pem | None, certificate: _Pem | None, key: _Pem | None, *, verify: bool
) -> ssl.SSLContext:
    # Not create_default_context: from Python 3.13 it refuses cluster CAs that kubectl accepts.
    context = new_context()
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if not verify:
        if authority:
            raise UserError("insecure-skip-tls-verify contradicts certificate-authority")
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif authority:
        try:
            context.load_verify_locations(cadata=authority.data.decode("ascii", "ignore"))
        except (ssl.SSLError, ValueError):
            raise UserError("certificate-authority holds no PEM certificate") from None
    else:
        context.load_default_certs()

    if certificate and key:
        _load_client_certificate(context, certificate, key)
    elif certificate or key:
        raise UserError("client-certificate and client-key must be given together")
    return context


def _load_client_certificate(context: ssl.SSLContext, certificate: _Pem, key: _Pem) -> None:
    with ExitStack() as stack:

        def as_file(pem: _Pem) -> Path:
            """The ssl module reads files only. A key stays on disk no longer than that takes."""
            if pem.path:
                return pem.path
            file = stack.enter_context(tempfile.NamedTemporaryFile(buffering=0))
            file.write(pem.data)
            return Path(file.name)

        try:
            # Without a password, an encrypted key would prompt for one.
            context.load_cert_chain(as_file(certificate), as_file(key), password="")
        except ssl.SSLError:
            raise UserError(
                "client-certificate and client-key are not a matching, unencrypted PEM pair"
            ) from None
        except OSError as error:
            raise UserError(f"cannot load client-certificate: {error.strerror}") from None
