# The OpenTelemetry Demo's fault flags. Model-labelled from each flag's description, not measured:
# `affects` is where the flag is read, and `alerts` is who would alert, first to last.
faults:
  - {flag: adFailure, affects: [ad], alert: HighErrorRate, alerts: [ad, frontend]}
  - {flag: adHighCpu, affects: [ad], alert: HighCpu, alerts: [ad]}
  - {flag: adManualGc, affects: [ad], alert: HighLatency, alerts: [frontend, ad]}
  - flag: cartFailure
    affects: [cart]
    alert: HighErrorRate
    alerts: [checkout, cart, frontend, frontend-proxy]
  - {flag: emailMemoryLeak, affects: [email], alert: HighMemory, alerts: [email]}
  - {flag: failedReadinessProbe, affects: [cart], alert: NotReady, alerts: [cart]}
  - {flag: imageSlowLoad, affects: [frontend], alert: HighLatency, alerts: [frontend-proxy]}
  - flag: intlShippingSlowdown
    affects: [shipping]
    alert: HighLatency
    alerts: [frontend, checkout, shipping]
  - flag: kafkaQueueProblems
    affects: [checkout, fraud-detection]
    alert: ConsumerLag
    alerts: [fraud-detection, accounting]
  - flag: paymentFailure
    affects: [payment]
    alert: HighErrorRate
    alerts: [frontend, checkout, payment, frontend-proxy]
  - {flag: paymentUnreachable, affects: [checkout], alert: HighErrorRate, alerts: [checkout, frontend]}
  - flag: productCatalogFailure
    affects: [product-catalog]
    alert: HighErrorRate
    alerts: [frontend, product-catalog, checkout]
  - flag: recommendationCacheFailure
    affects: [recommendation]
    alert: HighLatency
    alerts: [recommendation, frontend]
