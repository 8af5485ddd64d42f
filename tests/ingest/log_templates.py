"""One request in each log format, with `<name>` placeholders."""

import re
from urllib.parse import quote

import orjson

from tests.ingest.helpers import BASE_EPOCH_SECONDS, FIREFOX_USER_AGENT

_REQUEST = '[<clf>] "<request>" <status> 5120'
_COMBINED = f'{_REQUEST} "<referrer>" "<agent>"'
_ELB = '<client>:50000 10.0.0.2:80 0.001 0.020 0.000 <status> 200 310 5120 "<method> https://<host>:443<target> HTTP/1.1" "<agent>" - -'  # noqa: E501
_HAPROXY = "<client>:50000 [02/Jan/2027:10:00:00.000] https~ web/web1 0/0/1/20/21 <status> 5120 - - ---- 1/1/0/0/0 0/0"
_AZURE = '{"time":"<iso>","resourceId":"/SUBSCRIPTIONS/1","operationName":"Access","category":"AccessLog","properties":'

LOG_TEMPLATES = {
    "combined": f"<client> - - {_COMBINED}",
    "address with port": f"<client>:50000 - - {_COMBINED}",
    "balancer before client": f"192.0.2.200 <client> - - {_COMBINED}",
    "client before private balancer": f"<client> 10.0.0.2 - - {_COMBINED}",
    "client before balancer": f"<client> - 192.0.2.200 - - {_COMBINED}",
    "forwarded list": f"<client>, 192.0.2.200 - - {_COMBINED}",
    "private proxy": f'172.17.0.1 - - {_COMBINED} "<client>"',
    "quoted line": f'"<host> <client> - - {_COMBINED}"',
    "duration before referrer": f'<client> - - {_REQUEST} 0.012 "<referrer>" "<agent>"',
    "agent before referrer": f'<client> - - {_REQUEST} "<agent>" "<referrer>"',
    "forwarded before referrer": f'<client> - - {_REQUEST} "-" "<referrer>" "<agent>"',
    "host after time": '<client> - - [<clf>] <host> "<request>" <status> 5120 "<referrer>" "<agent>"',
    "status before request": '<client> - - [<clf>] <status> "<request>" 512 "<referrer>" "<agent>"',
    "time first": '<iso> | <client> | "<request>" | <status> | 512 | "<agent>"',
    "ingress-nginx": f"<client> - - {_COMBINED} 310 0.012 [default-web-80] [] 10.0.0.2:80 5120 0.012 200 0a1b",
    "Traefik": f'<client> - - {_COMBINED} 7 "web@docker" "http://172.18.0.2:80" 12ms',
    "ALB": f'https <iso> app/site/01 {_ELB} arn:aws:elasticloadbalancing "Root=1-0" "shop.example" "-" 0',
    "classic ELB": f"<iso> site {_ELB}",
    "S3": "a1 site [<clf>] <client> - 3E5 WEBSITE.GET.OBJECT a "
    '"<request>" <status> - 512 512 7 6 "<referrer>" "<agent>" -',
    "HAProxy": f'{_HAPROXY} "<request>"',
    "HAProxy with captures": f'{_HAPROXY} {{<host>|<referrer>|<agent>}} {{}} "<request>"',
    "Envoy": '[<iso>] "<request>" <status> - 0 5120 12 11 "<client>" "<agent>" "cc21" "<host>" "10.0.0.2:80"',
    "Istio": '[<iso>] "<request>" <status> - via_upstream - "-" 0 5120 12 11 "<client>" "<agent>" "cc21" "<host>" '
    '"10.0.0.2:80" outbound|80||web 10.0.0.3:4 10.0.0.3:8080 10.0.0.4:50000 - default',
    "Nginx Proxy Manager": '[<clf>] - 200 <status> - <method> https <host> "<target>" [Client <client>] [Length 5] '
    '[Gzip -] [Sent-to web] "<agent>" "<referrer>"',
    "CloudFront": (
        "<date> <clock> FRA56 5120 <client> <method> d1.cloudfront.net <path> <status> <referrer> <agent_percent> "
        "<query> - Miss id <host> https 310 0.012 - TLSv1.3 TLS_AES Miss HTTP/2.0 - - 50000 0.011 Miss - 48 - -"
    ).replace(" ", "\t"),
    "IIS": "<date> <clock> 10.0.0.2 <method> <path> <query> 443 - <client> <agent_plus> <referrer> <status> 0 0 12",
    "IIS behind a proxy": "<date> <clock> 10.0.0.2 <method> <path> <query> 443 - 10.0.0.9 <agent_plus> <referrer> "
    "<status> 0 0 12 <client>",
    "IIS with all fields": "<date> <clock> W3SVC1 WEB1 10.0.0.2 <method> <path> <query> 443 - <client> HTTP/1.1 "
    "<agent_plus> - <referrer> <host> <status> 0 0 512 310 12",
    "CloudFront real-time": (
        "<epoch>.000 <client> 0.001 <status> 512 <method> https <host> <target> 310 FRA56 id d1.cloudfront.net 0.002 "
        "HTTP/2.0 IPv4 <agent_percent> <referrer> - <query> Hit - TLSv1.3 TLS_AES Hit - - - 512"
    ).replace(" ", "\t"),
    "logfmt": 'time=<iso> remote_addr=<client> method=<method> uri="<target>" status=<status> user_agent="<agent>"',
    "LTSV": "time:[<clf>]\thost:<client>\tforwardedfor:-\treq:<request>\tstatus:<status>\treferer:<referrer>"
    "\tua:<agent>\tvhost:<host>",
    "Azure Application Gateway v1": f'{_AZURE}{{"clientIP":"<client>","httpMethod":"<method>","requestUri":"<path>",'
    '"requestQuery":"X-AzureApplicationGateway-CACHE-HIT=0&SERVER-ROUTED=10.0.0.2&<query>&SERVER-STATUS=200",'
    '"userAgent":"<agent>","httpStatus":<status>,"host":"<host>"}}',
    "Kong behind a proxy": '{"client_ip":"10.0.0.2","started_at":<epoch>000,"response":{"status":<status>},'
    '"request":{"uri":"<target>","method":"<method>","headers":{"x-forwarded-for":"<client>"}}}',
    "ingress-nginx JSON": '{"time":"<iso>","remote_addr":"<client>","vhost":"<host>","path":"<path>",'
    '"request_query":"<query>","method":"<method>","status":<status>,"http_user_agent":"<agent>"}',
    "Athena export": '{"time":"<iso>","request_ip":"<client>","request_verb":"<method>","uri":"<target>",'
    '"status":<status>,"user_agent":"<agent>","host":"d1.cloudfront.net","host_header":"<host>"}',
    "CloudFront JSON": '{"date":"<date>","time":"<clock>","c-ip":"<client>","cs-method":"<method>","cs(Host)":"d1",'
    '"cs-uri-stem":"<path>","cs-uri-query":"<query>","sc-status":"<status>","cs(User-Agent)":"<agent_percent>",'
    '"x-host-header":"<host>"}',
    "Cloudflare": '{"ClientIP":"<client>","ClientRequestHost":"<host>","ClientRequestMethod":"<method>",'
    '"ClientRequestURI":"<target>","ClientRequestUserAgent":"<agent>","ClientRequestReferer":"<referrer>",'
    '"EdgeResponseStatus":<status>,"OriginResponseStatus":0,"EdgeStartTimestamp":<epoch>000000000}',
    "Caddy": '{"ts":<epoch>.0,"logger":"http.log.access","request":{"remote_ip":"10.0.0.2","client_ip":"<client>",'
    '"method":"<method>","host":"<host>","uri":"<target>","headers":{"User-Agent":["<agent>"],'
    '"Referer":["<referrer>"]}},"user_id":"","status":<status>,"resp_headers":{}}',
    "Traefik JSON": '{"ClientAddr":"<client>:50000","ClientHost":"<client>","ClientUsername":"-","OriginStatus":0,'
    '"DownstreamStatus":<status>,"RequestHost":"<host>","RequestMethod":"<method>","RequestPath":"<target>",'
    '"StartUTC":"<iso>","request_User-Agent":"<agent>","request_Referer":"<referrer>","time":"2030-01-01"}',
    "Envoy JSON": '{"start_time":"<iso>","method":"<method>","path":"<target>","response_code":<status>,'
    '"authority":"<host>","user_agent":"<agent>","x_forwarded_for":"<client>","upstream_host":"10.0.0.3:80",'
    '"downstream_remote_address":"10.0.0.2:50000"}',
    "Google Cloud": '{"httpRequest":{"requestMethod":"<method>","requestUrl":"https://<host><target>",'
    '"status":<status>,"userAgent":"<agent>","remoteIp":"<client>","referer":"<referrer>"},"insertId":"1",'
    '"jsonPayload":{"statusDetails":"response_sent_by_backend"},"timestamp":"<iso>"}',
    "Azure Front Door": f'{{"records":[{_AZURE}{{"httpMethod":"<method>","requestUri":"https://<host>:443<target>",'
    '"userAgent":"<agent>","clientIp":"<client>","httpStatusCode":"<status>","referer":"<referrer>"}}]}',
    "Azure Application Gateway": f'{_AZURE}{{"clientIP":"<client>","httpMethod":"<method>","requestUri":"/index.php",'
    '"originalRequestUriWithArgs":"<target>","requestQuery":"q=1","userAgent":"<agent>","httpStatus":<status>,'
    '"host":"10.0.0.2:80","originalHost":"<host>"}}',
    "Elastic Common Schema": '{"@timestamp":"<iso>","source":{"ip":"<client>"},"url":{"original":"<target>"},'
    '"http":{"request":{"method":"<method>","referrer":"<referrer>"},"response":{"status_code":<status>}},'
    '"user_agent":{"original":"<agent>"},"event":{"dataset":"nginx.access"},"agent":{"type":"filebeat"}}',
    "Kong": '{"client_ip":"<client>","started_at":<epoch>000,"response":{"status":<status>},"request":'
    '{"uri":"<target>","method":"<method>","headers":{"host":"<host>","user-agent":"<agent>"}}}',
    "pino": '{"time":<epoch>000,"hostname":"web1","res":{"statusCode":<status>},"req":{"method":"<method>",'
    '"url":"<target>","remoteAddress":"<client>","headers":{"host":"<host>","user-agent":"<agent>"}}}',
    "Logstash grok": '{"clientip":"<client>","timestamp":"<clf>","verb":"<method>","request":"<target>","@version":"1",'
    '"response":"<status>","agent":"<agent>","host":"web1.example.com","path":"/var/log/access.log","message":"x"}',
    "Fluent Bit nginx parser": '{"date":<epoch>.0,"remote":"<client>","host":"-","user":"-","method":"<method>",'
    '"path":"<target>","code":"<status>","referer":"<referrer>","agent":"<agent>"}',
    "Fluent Bit apache2 parser": '{"date":<epoch>.0,"host":"<client>","user":"-","method":"<method>",'
    '"path":"<target>","code":"<status>","agent":"<agent>"}',
    "Vector nginx parser": '{"client":"<client>","host":"web1","request":"<request>","status":<status>,'
    '"agent":"<agent>","timestamp":"<iso>"}',
    "other key names": '{"ts":"<iso>","cache_status":"HIT","visitor_client_ip":"<client>","req_method":"<method>",'
    '"req_uri":"<target>","resp_status":<status>,"req_user_agent":"<agent>","req_referer":"<referrer>"}',
}


WRAPPERS = {
    "docker": lambda line: {"log": line + "\n", "stream": "stdout", "time": "2030-01-01T00:00:00Z"},
    "filebeat": lambda line: {
        "@timestamp": "2030-01-01T00:00:00Z",
        "log": {"offset": 0, "file": {"path": "/var/log/access.log"}},
        "message": line,
        "host": {"name": "web1"},
        "agent": {"type": "filebeat"},
    },
    "logstash": lambda line: {
        "message": line,
        "path": "/var/log/access.log",
        "host": "web1",
        "@version": "1",
    },
    "fluent bit": lambda line: {"date": 1.5, "log": line, "kubernetes": {"pod_name": "web"}},
    "vector": lambda line: {"file": "/var/log/access.log", "host": "web1", "message": line, "timestamp": 1},
    "journald": lambda line: {"MESSAGE": line, "_HOSTNAME": "web1", "_UID": "0"},
    "docker in filebeat": lambda line: {"message": orjson.dumps({"log": line, "stream": "stdout"}).decode()},
    "rfc 3164": "<190>Jan  2 10:00:00 web1 nginx[12]: ".__add__,
    "rfc 5424": '<190>1 2027-01-02T10:00:00Z web1 nginx 12 - [meta id="1"] '.__add__,
    "rsyslog": "2027-01-02T10:00:00.123+00:00 web1 nginx: ".__add__,
    "cri": "2027-01-02T10:00:00.123456789Z stdout F ".__add__,
    "compose": "web-1  | ".__add__,
}


def format_request(
    template, target, method="GET", status=200, agent=FIREFOX_USER_AGENT, client="198.51.100.7"
):
    path, _, query = target.partition("?")
    values = {
        "client": client,
        "host": "shop.example",
        "method": method,
        "target": target,
        "path": path,
        "query": query or "-",
        "request": f"{method} {target} HTTP/1.1",
        "status": str(status),
        "referrer": "https://shop.example/from",
        "agent": agent,
        "agent_plus": agent.replace(" ", "+"),
        "agent_percent": quote(agent, safe="/();:"),
        "clf": "02/Jan/2027:10:00:00 +0000",
        "iso": "2027-01-02T10:00:00.000Z",
        "date": "2027-01-02",
        "clock": "10:00:00",
        "epoch": str(BASE_EPOCH_SECONDS),
    }
    return re.sub(r"<(\w+)>", lambda match: values[match[1]], template)
