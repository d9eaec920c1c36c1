# What programs log, by what happened and by language, in the manner of well-known libraries.
# $host, $port and $ip are those of the dependency. $id, $n, $ms, $noun and $date vary.
pool:
  java:
    - "java.sql.SQLTransientConnectionException: HikariPool-1 - Connection is not available, request timed out after ${ms}ms (total=10, active=10, idle=0, waiting=$n)"
    - "org.apache.tomcat.jdbc.pool.PoolExhaustedException: [http-nio-8080-exec-$n] Timeout: Pool empty. Unable to fetch a connection in 3 seconds, none available[size:20; busy:20; idle:0; lastwait:$ms]."
    - "java.sql.SQLException: Cannot get a connection, pool error Timeout waiting for idle object"
    - "com.alibaba.druid.pool.GetConnectionTimeoutException: wait millis $ms, active 20, maxActive 20, creating 0"
  python:
    - "sqlalchemy.exc.TimeoutError: QueuePool limit of size 5 overflow 10 reached, connection timed out, timeout 3.00"
    - "psycopg_pool.PoolTimeout: couldn't get a connection after 3.00 sec"
    - "psycopg2.pool.PoolError: connection pool exhausted"
  go:
    - "load $noun: failed to acquire connection from pool: context deadline exceeded"
    - "pg: connection pool timeout"
  node:
    - "KnexTimeoutError: Knex: Timeout acquiring a connection. The pool is probably full. Are you missing a .transacting(trx) call?"
    - "PrismaClientKnownRequestError: Timed out fetching a new connection from the connection pool. (Current connection pool timeout: 3, connection limit: 9)"
    - "SequelizeConnectionAcquireTimeoutError: Operation timeout"
  dotnet:
    - "Npgsql.NpgsqlException (0x80004005): The connection pool has been exhausted, either raise 'Max Pool Size' (currently 100) or 'Timeout' (currently 3 seconds) in your connection string."
    - "System.InvalidOperationException: Timeout expired. The timeout period elapsed prior to obtaining a connection from the pool. This may have occurred because all pooled connections were in use and max pool size was reached."
connections:
  java: ["org.postgresql.util.PSQLException: FATAL: sorry, too many clients already (jdbc:postgresql://$host:$port/app)"]
  python:
    - 'psycopg2.OperationalError: connection to server at "$host" ($ip), port $port failed: FATAL:  sorry, too many clients already'
    - 'psycopg.OperationalError: connection failed: connection to server at "$host", port $port failed: FATAL:  remaining connection slots are reserved for roles with the SUPERUSER attribute'
  go: ["failed to connect to `host=$host user=app database=app`: server error (FATAL: sorry, too many clients already (SQLSTATE 53300))"]
  node: ['DatabaseError: too many connections for role "app" (host $host)']
  dotnet: ["Npgsql.PostgresException (0x80004005): 53300: sorry, too many clients already; server 'tcp://$host:$port'"]
key:
  java:
    - 'org.springframework.web.client.HttpClientErrorException$$Unauthorized: 401 Unauthorized on POST request for "https://$host/v1/$noun": "{"error":"api_key_expired"}"'
    - 'feign.FeignException$$Forbidden: [403 Forbidden] during [POST] to [https://$host/v2/$noun]: [{"message":"The security token included in the request is expired"}]'
  python:
    - "requests.exceptions.HTTPError: 401 Client Error: Unauthorized for url: https://$host/v1/$noun/$id"
    - "client.errors.AuthenticationError: Expired API Key provided: ****$n"
    - "oauthlib.oauth2.rfc6749.errors.InvalidClientError: (invalid_client) The provided client secret has expired"
  go:
    - 'Post "https://$host/v1/$noun": oauth2: "invalid_grant" "Token has been expired or revoked."'
    - "$host: unexpected status 401: invalid API key"
  node:
    - "AxiosError: Request failed with status code 401 (POST https://$host/v1/$noun)"
    - "ExpiredTokenException: The security token included in the request is expired"
  dotnet:
    - "System.Net.Http.HttpRequestException: Response status code does not indicate success: 401 (Unauthorized). POST https://$host/v1/$noun"
    - "Microsoft.Identity.Client.MsalServiceException: AADSTS7000222: The provided client secret keys for app '$id' are expired."
certificate:
  java:
    - 'org.springframework.web.client.ResourceAccessException: I/O error on GET request for "https://$host:$port/$noun": PKIX path validation failed: java.security.cert.CertPathValidatorException: validity check failed'
    - "javax.net.ssl.SSLHandshakeException: calling $host: java.security.cert.CertificateExpiredException: NotAfter: $date"
  python:
    - "requests.exceptions.SSLError: HTTPSConnectionPool(host='$host', port=$port): Max retries exceeded with url: /$noun/$id (Caused by SSLError(SSLCertVerificationError(1, '[SSL: CERTIFICATE_VERIFY_FAILED] certificate verify failed: certificate has expired (_ssl.c:1006)')))"
    - "aiohttp.client_exceptions.ClientConnectorCertificateError: Cannot connect to host $host:$port ssl:True [SSLCertVerificationError: (1, 'certificate verify failed: certificate has expired')]"
  go: ['Get "https://$host:$port/$noun/$id": tls: failed to verify certificate: x509: certificate has expired or is not yet valid: current time is after $date']
  node:
    - "FetchError: request to https://$host:$port/$noun failed, reason: certificate has expired"
    - "RequestError: CERT_HAS_EXPIRED $host:$port"
  dotnet: ["System.Net.Http.HttpRequestException: The SSL connection to $host:$port could not be established ---> System.Security.Authentication.AuthenticationException: The remote certificate is invalid because of errors in the certificate chain: NotTimeValid"]
unavailable:
  java:
    - 'org.springframework.web.client.HttpServerErrorException$$ServiceUnavailable: 503 Service Unavailable on POST request for "https://$host/v1/$noun": [no body]'
    - "org.springframework.web.reactive.function.client.WebClientResponseException$$BadGateway: 502 Bad Gateway from POST https://$host/v1/$noun"
  python:
    - "requests.exceptions.HTTPError: 503 Server Error: Service Unavailable for url: https://$host/v1/$noun/$id"
    - "httpx.HTTPStatusError: Server error '503 Service Unavailable' for url 'https://$host/v2/$noun'"
    - "urllib3.exceptions.MaxRetryError: HTTPSConnectionPool(host='$host', port=443): Max retries exceeded with url: /v1/$noun (Caused by ResponseError('too many 503 error responses'))"
  go:
    - "POST https://$host/v1/$noun giving up after 1 attempt(s): unexpected HTTP status 503 Service Unavailable"
    - "$host returned status=503 body=upstream connect error or disconnect/reset before headers"
  node:
    - "HTTPError: Request failed with status code 503 (Service Unavailable): POST https://$host/v1/$noun"
    - "ResponseError: $host responded 529 Overloaded, request id req_$id"
  dotnet:
    - "System.Net.Http.HttpRequestException: Response status code does not indicate success: 503 (Service Unavailable). POST https://$host/v1/$noun"
    - "Flurl.Http.FlurlHttpException: Call failed with status code 504 (Gateway Timeout): POST https://$host/v1/$noun"
disk:
  java:
    - "java.nio.file.FileSystemException: /data/$noun/$id.tmp: Read-only file system"
    - "java.io.FileNotFoundException: /var/spool/$noun/$id.json (Read-only file system)"
    - "java.io.IOException: No space left on device"
  python:
    - "OSError: [Errno 30] Read-only file system: '/data/$noun/$id.part'"
    - "sqlite3.OperationalError: attempt to write a readonly database"
  go:
    - "open /data/$noun/$id.wal: read-only file system"
    - "write /var/lib/app/$noun-$n.seg: no space left on device"
  node:
    - "Error: EROFS: read-only file system, open '/data/$noun/$id.json'"
    - "Error: ENOSPC: no space left on device, write"
  dotnet: ["System.IO.IOException: Read-only file system : '/data/$noun/$id.tmp'"]
refused:
  java:
    - "io.netty.channel.AbstractChannel$$AnnotatedConnectException: Connection refused: $host/$ip:$port"
    - "java.net.ConnectException: Connection to $host:$port refused"
  python:
    - "ConnectionError: Error 111 connecting to $host:$port. Connection refused."
    - "OSError: [Errno 113] Connect call failed ('$host', $port)"
  go:
    - "dial tcp $host:$port: connect: connection refused"
    - "$noun lookup on $host: read tcp 10.2.0.$n:4$ms->$ip:$port: read: connection reset by peer"
  node: ["Error: connect ECONNREFUSED $host:$port", "Error: Connection to $host:$port lost: read ECONNRESET"]
  dotnet: ["System.Net.Sockets.SocketException (111): Connection refused ($host:$port)"]
upstream:
  java:
    - "feign.FeignException$$InternalServerError: [500] during [GET] to [http://$host:$port/$noun/$id]: []"
    - "io.grpc.StatusRuntimeException: INTERNAL: call to $host failed"
  python:
    - "requests.exceptions.HTTPError: 500 Server Error: Internal Server Error for url: http://$host:$port/$noun/$id"
    - "httpx.HTTPStatusError: Server error '503 Service Unavailable' for url 'http://$host:$port/$noun'"
  go: ["get $noun from $host: rpc error: code = Internal desc = internal error", "GET http://$host:$port/$noun/$id: 502 Bad Gateway"]
  node: ["HTTPError: Request failed with status code 500 (Internal Server Error): GET http://$host:$port/$noun/$id"]
  dotnet: ["Refit.ApiException: Response status code does not indicate success: 500 (Internal Server Error). GET http://$host:$port/$noun/$id"]
vague:
  any: ["could not complete $noun request $id", "request failed with status code 500", "upstream error, returning 502"]
retry:
  java: ["Retry 'backend', waiting PT0S until attempt '$n'. Last attempt failed with exception 'java.net.SocketTimeoutException: Read timed out' ($host)"]
  python: ["Retrying (Retry(total=$n, connect=None, read=None)) after connection broken by 'ReadTimeoutError(\"HTTPConnectionPool(host='$host', port=$port): Read timed out.\")': /$noun/$id"]
  go: ["GET http://$host:$port/$noun/$id request failed: context deadline exceeded: retrying in 0s ($n left)"]
  node: ["attempt $n to $host timed out (ETIMEDOUT), retrying"]
  dotnet: ["Resilience event occurred. EventName: 'OnRetry', Source: '$host-standard//Standard-Retry', Result: 'The operation didn't complete within the allowed timeout'"]
bug:
  java:
    - 'java.lang.NullPointerException: Cannot invoke "java.math.BigDecimal.add(java.math.BigDecimal)" because "subtotal" is null'
    - "java.lang.IndexOutOfBoundsException: Index $n out of bounds for length 0"
  python: ["KeyError: 'currency'", "TypeError: unsupported operand type(s) for *: 'NoneType' and 'float'"]
  go: ["panic recovered: runtime error: invalid memory address or nil pointer dereference", "json: cannot unmarshal string into Go struct field Item.amount of type int64"]
  node: ["TypeError: Cannot read properties of undefined (reading 'amount')", "RangeError: Invalid time value"]
  dotnet: ["System.NullReferenceException: Object reference not set to an instance of an object.", "System.FormatException: The input string '$id' was not in a correct format."]
busy:
  any: ["rejecting request: $n in flight", "429 Too Many Requests for /$noun", "worker queue is long, shedding load"]
served:
  any: ["GET /$noun/$id 200 ${ms}ms", "handled $noun request id=$id in $ms ms", '10.2.0.$n - - "POST /api/$noun HTTP/1.1" 200 $ms']
done:
  any: ["computed $noun $id with $n items", "$noun $id saved", "applied $n rules to $noun $id", "committed batch of $n for $noun $id"]
tick:
  any: ["GET /healthz 200", "refreshed settings, $n keys", "GC pause ${n}ms, heap ${ms}M"]
noise:
  any:
    - "Failed to export spans to otel-collector:4317: connection refused"
    - "certificate for metrics.internal expires in $n days"
    - "usage report to https://telemetry.example.org/v1/ping failed: 503 Service Unavailable"
    - "rejected session $id: token expired"
    - "cannot write /home/app/.cache/fonts-$n: Read-only file system; going on without a cache"
    - "Connection pool is full, discarding connection: stats.internal. Connection pool size: 10"
    - "client closed the connection before the response: broken pipe"
    - "no translation for key '$noun.title' in locale pt-BR"
novel:
  any:
    - "setting 'http.keepalive' is deprecated and will be removed"
    - "$noun cache lookup key=$id hit=true"
    - "using new $noun formatter for request $id"
starting:
  any: ["received SIGTERM, draining connections", "loaded $n routes", "connection pool started, size 10", "listening on :8080"]
