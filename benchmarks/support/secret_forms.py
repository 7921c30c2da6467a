"""Forms of secrets that were written after the rules were tuned. `docs/benchmarks.md` has their first result."""

LATER_PASSWORD_FORMS = r"""
docker run -e POSTGRES_PASSWORD=§ -p 5432:5432 postgres
      - "RABBITMQ_DEFAULT_PASS=§"
ansible_become_pass: §
helm install db chart --set auth.rootPassword=§
mvn deploy -Dgpg.passphrase=§
storePassword '§'
psycopg2.connect(host="db", user="app", password="§")
host=db user=app password=§ sslmode=require
$db['default']['password'] = '§';
private static final String DB_PASS = "§";
#define WIFI_PASSWORD "§"
const char* password = "§";
val password: String = "§"
{:password "§"}
config :app, Repo, password: "§"
wpa_passphrase=§
nmcli dev wifi connect Home password §
az login --service-principal -u app -p §
wget --http-password=§ https://h.example
net use Z: \\srv\share /user:me §
set "DB_PASSWORD=§"
<Resource name="jdbc/shop" username="app" password="§"/>
<input type="password" name="pw" value="§">
await page.fill('#password', '§');
ALTER ROLE app ENCRYPTED PASSWORD '§';
INSERT INTO users (name, password) VALUES ('ann', '§');
curl -d 'username=ann&password=§' https://h.example
rabbitmqctl add_user app §
DB_PASSWORD ?= §
monkeypatch.setenv("LDAP_BIND_PW", "§")
NEO4J_AUTH=neo4j/§
Password for admin: §
""".strip().split("\n")

LATER_KEY_FORMS = r"""
NEXTAUTH_SECRET="§"
DD_APP_KEY: §
ARG NPM_TOKEN=§
export TF_VAR_client_secret=§
heroku config:set RAILS_MASTER_KEY=§
client = OpenAI(api_key="§")
const stripe = new Stripe("§");
jwt.sign(payload, "§")
Sys.setenv(CENSUS_KEY = "§")
let apiKey = "§"
var ApiSecret = @"§";
ENV["SECRET_KEY_BASE"] ||= "§"
api_key = os.environ.get("MAPS_API_KEY") or "§"
SECRET_KEY = env("SECRET_KEY", default="§")
apiKey: import.meta.env.VITE_KEY ?? '§',
@Value("${jwt.secret:§}")
<string name="maps_api_key" translatable="false">§</string>
<meta-data android:name="com.example.API_KEY" android:value="§"/>
buildConfigField "String", "API_KEY", "\"§\""
    client-key-data: §
proxy_set_header X-Api-Key §;
Ocp-Apim-Subscription-Key: §
npm config set //registry.example/:_authToken §
vault login §
ngrok config add-authtoken §
{"access_token":"§","expires_in":3600}
Endpoint=sb://h.example/;SharedAccessKeyName=root;SharedAccessKey=§
define( 'NONCE_SALT',       '§' );
""".strip().split("\n")
