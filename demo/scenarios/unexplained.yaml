title: Customers see wrong prices while every metric looks normal, and no change is to blame
steps:
  - {do: deploy, service: payment, ago: 5m, author: payments-3}
  - {do: deploy, service: notify, ago: 1m, author: fulfilment-3}
  - {at: 0.3s, do: corrupt-prices}
expected: {}
