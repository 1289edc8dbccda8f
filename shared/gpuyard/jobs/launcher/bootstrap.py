"""Prints the launcher, which is too large for a container's command. This is part of that command, so it is terse."""

import hashlib
import hmac
import json
import os
import sys
import time
import urllib.request as web

env = os.environ
url, role = env["GPUYARD_LAUNCHER"], "AWS_CONTAINER_CREDENTIALS_"
host, path = url.split("/", 3)[2:]
agent = env.get(role + "FULL_URI") or "http://169.254.170.2" + env[role + "RELATIVE_URI"]
keys = json.load(web.build_opener(web.ProxyHandler({})).open(agent, timeout=9))
now, how = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), "AWS4-HMAC-SHA256"
scope, body = f"{now[:8]}/{env['GPUYARD_REGION']}/s3/aws4_request", "UNSIGNED-PAYLOAD"
head = {"host": host, "x-amz-content-sha256": body, "x-amz-date": now, "x-amz-security-token": keys["Token"]}
names = ";".join(head)
text = "\n".join(["GET", "/" + path, "", *map(":".join, head.items()), "", names, body])
key = ("AWS4" + keys["SecretAccessKey"]).encode()
for step in [*scope.split("/"), "\n".join([how, now, scope, hashlib.sha256(text.encode()).hexdigest()])]:
    key = hmac.digest(key, step.encode(), "sha256")
head["Authorization"] = f"{how} Credential={keys['AccessKeyId']}/{scope}, SignedHeaders={names}, Signature={key.hex()}"
sys.stdout.buffer.write(web.urlopen(web.Request(url, None, head), timeout=20).read())
