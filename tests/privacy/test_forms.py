"""Each kind of place in which people write a credential, and ordinary values that look like one.

<S> stands for a random text, <H> for a hexadecimal one, and <P> for a password that a person chose.
"""

import base64
import json
import random
import string

import pytest

from forensics.privacy.in_text import readable_spans
from forensics.privacy.masker import mask
from forensics.privacy.secret_patterns import find_secrets

HIDDEN = [
    # URLs
    *("postgresql://app:a/<S>@db.example/orders", "redis://:<P>@cache:6379/0", "amqp://app:p@<S>#1@mq/v"),
    *("https://<H>@git.example/team/repo.git", "https://<S>:x-oauth-basic@git.example/r", "app:<P>@tcp(db:3306)/x"),
    *("https://maps.example/api?key=<H>", "https://a.example/v1?x=1&access_key=<H>", "jdbc:oracle:thin:app/<P>@db"),
    *("https://api.weather.example/2.5?q=Oslo&appid=<H>&units=metric", "Max retries with url: /geo?ak=<S> (Caused"),
    *("https://fn.example/api/send?code=<S>", "https://data.example/q?sym=X&amp;acmelic=<S>."),
    *("https://b.example/f?Expires=1&Signature=<S>", "https://c.example/?to=%2Fa%3Fx%3D1%26token%3D<S>"),
    *("postgresql://db/x?sslpassword=<P>", "host=db sslpassword=<P> user=a", "https://d.example/?subscription-key=<H>"),
    *("https://discord.com/api/webhooks/123456789012345678/<S>", "https://t.example/bot1234567890:AA<S>/send"),
    # Commands
    *("curl -u admin:<P> https://api.example", "curl -s --user 'admin:<P>' x", "curl -u <S>: https://api.example"),
    *("mysql --password <P> orders", "mysql -u root -p<P> orders", "sshpass -p '<P>' ssh h", "redis-cli -a <P> ping"),
    *("docker login -u me -p <P> r.example", "tool --api-key <S>", "tool --token=<S>", "PGPASSWORD=<P> psql"),
    *("aws configure set aws_secret_access_key <S>", "ENV API_KEY <S>", "export GROQ_KEY='<S>'", "requirepass <P>"),
    *(["mysql", "--password", "<P>"], ["curl", "-u", "admin:<P>"], "machine h.example login me password <P>"),
    *("machine h\n  login me\n  password <P>", "CREATE USER a WITH PASSWORD '<P>';", "USER a IDENTIFIED BY '<P>'"),
    # Headers
    *("Cookie: sessionid=<H>; theme=dark", "Set-Cookie: a=<S>; Path=/; HttpOnly", "Cookie: theme=dark; id=<S>=="),
    *("Ocp-Apim-Subscription-Key: <H>", "Authorization: ApiKey <S>", "Proxy-Authorization: Negotiate <S>=="),
    *("authorization: <S>", "-H 'Authorization: SSWS <S>'", 'Authorization: Token token="<S>"', "PRIVATE-TOKEN: <S>"),
    *('Authorization: Digest username="a", response="<H>"', {"Authorization": "Bot <S>"}, "JSESSIONID=<H>"),
    *({"cookies": {"sid": "<H>"}}, {"cookies": [{"name": "sid", "value": "<S>"}]}, "[('X-Api-Key', '<S>')]"),
    # Assignments and markup
    *("AZURE_OPENAI_KEY=<H>", "PRIVATE_KEY=0x<H>", "DB_PASS=<P>", "password    = <P>", "password:\t<P>", "pwd := <S>"),
    *('password="4t&(<S>"', "password='two words <S>'", "DB_PASS=4t&(<S>", "'secret' => '<S>'", "**Password:** <P>"),
    *('api_key: str = "<S>"', 'os.environ["ACME_API_KEY"] = "<S>"', "spring.datasource.password=<P>", "API key: <S>"),
    *("Endpoint=sb://bus.example/;SharedAccessKey=<S>=", "Server=db;Password=<P>;Encrypt=true", "API key:\n  <S>"),
    *("<password>x<S></password>", '<a:Password Type="t"><P></a:Password>', "<token><![CDATA[<S>]]></token>"),
    *(
        '<add key="ApiKey" value="<S>"/>',
        "- name: DB_PASSWORD\n  value: <P>",
        "| password | <S> |",
        "auth=('me', '<P>')",
    ),
    # Names
    *({name: "<S>"} for name in ("db_pass", "groq_key", "acme_key", "github_pat", "x-functions-key", "APIKey")),
    *({name: "<H>"} for name in ("secret_key_base", "accesstoken", "API_KEY_PROD", "clientSecret2", "creds")),
    *({"smtp_pass": "<P>"}, {"password": "$<P>"}, {"secrets": {"crm": "<S>"}}, {"Key": "DB_PASS", "Value": "<P>"}),
    # Prefixes
    *("shpat_<H>", "lin_api_<S>", "ntn_<S>", "hvs.<S>", "sb_secret_<S>", "pcsk_abcdef_<S>", "dop_v1_<H>", "dapi<H>"),
    *("SG.<S>.<S>", "dp.pt.<S>", "GOCSPX-<S>", "pypi-<S>", "acme_sk_<S>", "acme_live_<S>", "nvapi-<S>", "key-<H>"),
]
SHOWN = [
    *(
        {name: "<H>"}
        for name in ("cache_key", "idempotency_key", "commit", "etag", "session_id", "partitionKey", "key")
    ),
    *({name: "<S>"} for name in ("public_key", "boarding_pass_id", "signature", "thought_signature", "api_key_id")),
    *({name: "<S>"} for name in ("nextPageToken", "s3_key", "author", "monkey", "path", "bypass", "boarding_pass")),
    *("call_<S>", "chatcmpl-<S>", "toolu_01<S>", "msg_<H>", "pk_live_<S>", "cs_live_<S>", "task_<S>", "pi_<S>"),
    *("https://shop.example/o?order_id=<H>&cursor=<S>&gclid=<S>&commit=<H>&utm_term=<S>", "/f?img=<H>.png", "x=<H>"),
    *("https://shop.example/orders/<H>?page=2", "cache hit key=<H>", "page token: <S>", "git@git.example:a/<H>.git"),
    *("https://cdn.example:8443/<H>/a@2x.png", "docker run -u 1000:1000 -p 80:80 i@sha256:<H>", "mkdir -p build/<H>"),
    *("mysql -u root -p orders", "ssh -p 2222 me@host", "mysql --password --host db", "Cookie: theme=dark; lang=en"),
    *("password = input('Password: ')", "connect(password=password)", "password = os.environ['DB_PASSWORD']"),
    *("Password: required", "Your password is incorrect.", "password: string;", '{"password": "Password too short"}'),
    *("Use the --password flag", "hf_hub_download_with_progress_bar", "npm_config_registry_url_default", "pass: 12"),
    *("sort_key=created_at_2026", "<password></password>", "password=${DB_PASSWORD}", "the key to success in 2026"),
    *({"key": "PROJ-1042"}, {"pass": "second"}, {"token": 120000}, {"pin": 17}, {"max_tokens": 123456789}),
    {"password": {"type": "string", "description": "The new one"}},
    {"credentials": {"client_id": "<S>"}},
    {"order_key": "3f2b8c1e-9a4d-4e7b-8c21-5d6e7f8a9b0c"},
    ["password", "api_key"],
]


def filled(form, seed):
    rng, text = random.Random(seed), json.dumps(form)
    secrets = {
        "<S>": "".join(rng.choices(string.ascii_letters + string.digits, k=32)),
        "<H>": "".join(rng.choices("0123456789abcdef", k=32)),
        "<P>": f"Tr0ub{seed}dor!",
    }
    for mark, secret in secrets.items():
        text = text.replace(mark, secret)
    return json.loads(text), [secret[2:10] for secret in secrets.values()]


@pytest.mark.parametrize("before", ["mysql --password", "machine h.example login me password", "requirepass"])
def test_a_plain_word_is_a_password_as_an_argument_and_not_in_a_sentence(before):
    assert "swordfish" not in mask(f"{before} swordfish \n")
    assert mask("reset the password tomorrow \n") == "reset the password tomorrow \n"


@pytest.mark.parametrize("form", HIDDEN, ids=str)
def test_a_credential_is_masked_as_written_and_as_quoted_and_a_mask_is_no_secret(form):
    for seed in range(8):
        value, parts = filled(form, seed)
        quoted = [f"It said:\n{value}\nand more", json.dumps({"out": value}), repr(OSError(value))]
        for stored in [value, *(quoted if isinstance(value, str) else [])]:
            masked = mask(stored)
            assert not any(part in repr(masked) for part in parts), stored
            assert find_secrets([masked]) == {}, masked


@pytest.mark.parametrize("form", SHOWN, ids=str)
def test_an_ordinary_value_stays_readable(form):
    for seed in range(8):
        assert find_secrets([filled(form, seed)[0]]) == {}


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("postgres://admin:admin@db/admin", "postgres://admin:[masked password in a URL]@db/admin"),
        ("user=cat password=cat, cat", "user=cat password=[masked password], cat"),
        ("login me password tiger; tiger", "login me password [masked password]; tiger"),
    ],
)
def test_a_plain_word_is_masked_only_where_it_is_the_password(text, masked):
    assert mask(text) == masked


def test_a_number_under_a_secret_s_name_is_masked():
    masked = mask({"password": 48211937, "log": "tried 48211937", "pin": 4821, "cvv": 123, "quantity": 123})
    assert "4821" not in repr(masked)
    assert (masked["cvv"][:7], masked["quantity"]) == ("[masked", 123)


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes])
def test_a_large_base64_value_is_passed_over_and_the_text_around_it_is_not(encode):
    blob = encode(random.Random(1).randbytes(600_000)).decode()
    text = f"password=N0tARea1a {blob} token=N0tARea1b {blob} N0tARea1a"
    assert sum(end - start for start, end in readable_spans(text)) < 60_000
    assert "N0tARea1" not in mask(text)
    assert mask(text).count(blob) == 2


@pytest.mark.parametrize("before", ["", "x", "so ", "and then "])
def test_a_short_password_is_masked_wherever_its_text_stands_among_others(before):
    masked = mask(["a first text", f"{before}pwd=cat is what she typed", "and a much longer text that comes after it"])
    assert masked[1] == f"{before}pwd=[masked password] is what she typed"
