"""Made-up secrets, in pieces so that no scanner takes this file for a leak."""

_BEGIN = "-----BEGIN {}PRIVATE " + "KEY{}-----\n"

SECRETS = [
    _BEGIN.format("OPENSSH ", "") + "b3Bl" * 16,
    _BEGIN.format("RSA ", "") + "Proc-Type: 4,ENCRYPTED\nDEK-Info: AES,0A\n\n" + "MIIE" * 16,
    _BEGIN.format("PGP ", " BLOCK") + "\n" + "lQOY" * 16,
    "key = 'sk-" + "a1" * 16 + "'",
    "KEY_sk-" + "ant-api03-" + "aB_3" * 20,
    "sk_" + "live_" + "aB3" * 8,
    "ghp_" + "aB3" * 12,
    "github_" + "pat_" + "11aB_" * 16,
    "glpat-" + "aB3x" * 5,
    "login('hf_" + "aB" * 17 + "')",
    "xoxb-" + "123456789012-" * 2 + "aB3" * 8,
    "AIza" + "Sy-aB" * 7,
    "ASIA" + "AB23" * 4,
    "url: postgres://me:" + "long-password@db/app",
    "redis://:" + "hunter2hunter2@cache",
]

HARMLESS = "\n".join(
    [
        "task-" + "a1" * 20,
        "sk-" + "x" * 48,
        "hf_hub_download_with_retry_and_backoff_v2()",
        "AKIA" + "IOSFODNN7EXAMPLE",
        "postgres://user:password@localhost/app and https://me:${TOKEN_VALUE}@host",
        _BEGIN.format("RSA ", "") + "... (the key, in base64) ...\n",
    ]
)
