"""The forms in which a secret stands beside a telling name, with `§` in its place, and harmless look-alikes."""

import json
import random
import string

SPELLINGS = {"plain": str, "json": json.dumps, "json in json": lambda text: json.dumps(json.dumps(text))}

PASSWORD_FORMS = r"""
PASSWORD_PROD=§
MYSQL_PWD=§
ADMIN_PASSWORD=Tr0ub(§
DB_PASSWORD⇥=⇥§
export PGPASSWORD='§'
SMTP_PASS=§ npm start
Uid=sa;Pwd=§;
Server=db;User Id=sa;Password=§;Encrypt=true
app:§@tcp(db:3306)/app
os.getenv("DB_PASSWORD", "§")
define('DB_PASSWORD', '§');
- name: DB_PASSWORD⏎  value: §
    12→  - name: DB_PASSWORD⏎    13→    value: "§"
{"name": "DB_PASSWORD", "value": "§"}
<password>§</password>
<add key="DbPassword" value="§"/>
<property name="connection.password">§</property>
<key>Password</key>⏎<string>§</string>
ENV DB_PASSWORD §
CREATE USER a WITH PASSWORD '§';
CREATE USER a IDENTIFIED BY '§';
machine h.example login me password §
requirepass §
spring.datasource.password=§
password: §
password: >-⏎  §
'password' => '§',
$env:DB_PASSWORD = "§"
${DB_PASSWORD:-§}
const pw = process.env.DB_PASSWORD || "§";
config.setPassword("§");
char password[] = "§";
var password string = "§"
variable "db_password" {⏎  type = string⏎  default = "§"⏎}
requests.get(url, auth=("me", "§"))
smtp.login("me@example.com", "§")
mysql -uroot -p§
mysqldump -h db -u root -p'§' shop
curl -u admin:§ https://h.example
sshpass -p § ssh h.example
docker login -u me -p § h.example
echo § | docker login -u me --password-stdin
redis-cli -h db -a §
sqlcmd -S db -U sa -P '§'
keytool -list -storepass §
openssl rsa -passin pass:§
["tool", "--password", "§"]
db:5432:shop:app:§
**Password:** `§`
the password is §
Password for admin: §
""".strip().split("\n")

KEY_FORMS = r"""
APP_KEY=base64:§
AZURE_OPENAI_KEY=§
JWT_KEY=§
API_KEY_PROD=§
TOKEN_GITHUB=§
SECRET_KEY=django-insecure-k7(§
api_key: str = "§"
const apiKey: string = "§"
const API_TOKEN: &str = "§";
secret = SecretStr("§")
SECRET_KEY = b'§'
jwtSecret := []byte("§")
const accessToken =⏎  "§";
headers["X-Api-Key"] = "§"
req.Header.Set("X-Auth-Token", "§")
curl -H 'PRIVATE-TOKEN: §' https://h.example
https://h.example/v1?key=§&q=1
//registry.example/:_authToken=§
tool --token §
tool --api-key §
tool --client-secret=§
aws configure set aws_secret_access_key §
gh secret set DEPLOY_TOKEN --body §
kubectl create secret generic a --from-literal=token=§
set -gx MAPS_KEY §
| API key | § |
ENV["API_TOKEN"] ||= "§"
<item app:name="MAPS_API_KEY" app:value="§"/>
jwt.verify(token, "§")
vault login §
Cookie: theme=dark; sessionid=§
""".strip().split("\n")

HARMLESS = r"""
if v, ok := strings.CutPrefix(kv, "PWD="); ok && v2 != base64 { return "x" }
password = os.environ["DB_PASSWORD_2"]
password = getpass("Password2:")
password: Optional[str] = None
password: z.string().min(8),
password = hash_password_v2(user.password)
password_file: /run/secrets/db1
PASSWORD_MIN_LENGTH=123456
DB_PASSWORD=$DB_PASSWORD_2
DB_PASSWORD=${DB_PASSWORD}
DB_PASSWORD=<password>
DB_PASSWORD=⏎DB_HOST=db1.example.com
"password": "Password must have 8 characters"
"password": "Password"
fields = ["password", "address2"]
PWD=/home/ann/project2
--- PASS: TestParser2 (0.00s)
api_key = settings.OPENAI_API_KEY_V2
token = tokenizer.encode_batch_v2(text)
"max_tokens": 1000000, "token_type": "refresh_v2_bearer_token"
secret: ${{ secrets.DEPLOY_TOKEN_2 }}
secretName: tls-cert-2024-production
cache_key = "3f9a8c7d6e5b4a39281706f5e4d3c2b1"
PUBLIC_KEY=3f9a8c7d6e5b4a39281706f5e4d3c2b1
{"key": "550e8400-e29b-41d4-a716-446655440000"}
<li key="navigation-item-2">
docker run -u 1000:1000 -p 8080:80 image
mysql -u root -p shop
mysql -h db -P3306 -p
tool --password-stdin --token-file token2.txt
""".strip().split("\n")


def filled(form, value=""):
    return form.replace("⏎", "\n").replace("⇥", "\t").replace("§", value)


def made_up_values(seed, *, passwords):
    """Values of the shapes that generators give keys, and with `passwords` also of those that people choose."""
    rng = random.Random(seed)

    def pick(alphabet, length):
        return "".join(rng.choices(alphabet, k=length))

    letters_and_digits = string.ascii_letters + string.digits
    values = [pick(letters_and_digits, 32), pick("0123456789abcdef", 32), pick(letters_and_digits + "+/", 43) + "="]
    if passwords:
        values += [
            pick(letters_and_digits, 11) + "7",
            f"Winter{pick(string.digits, 4)}!",
            f"k7#{pick(letters_and_digits, 6)}%x",
        ]
    return values


def missed(forms, find, *, passwords, seeds=range(3)):
    """Return how many cases there are, and those in which `find` leaves any of the value."""
    count, misses = 0, []
    for form in forms:
        for value in (value for seed in seeds for value in made_up_values(seed, passwords=passwords)):
            for spell in SPELLINGS.values():
                text = spell(f"It says:\n{filled(form, value)}\nDone.")
                count += 1
                if not any(value in text[start:end] and "Done" not in text[start:end] for start, end, _ in find(text)):
                    misses.append((form, value))
    return count, misses
