# promtool test rules alerts-test.yml
#
# Each fault starts at 2m, and each check lists every alert that has fired until then.
# A pair gets 12 probes between scrapes, about what it does among 16 peers of 8 rails. sent-ab is what host a sends to host b.
rule_files: [alerts.yml]
evaluation_interval: 15s
tests:
  - name: a healthy fabric
    interval: 15s
    input_series:
      - &sent-ab { series: 'rdmabench_probe_sent_total{instance="a:9518",device="r0",peer="b",peer_device="r0"}', values: 0+12x48 }
      - &sent-ac { series: 'rdmabench_probe_sent_total{instance="a:9518",device="r0",peer="c",peer_device="r0"}', values: 0+12x48 }
      - &sent-ba { series: 'rdmabench_probe_sent_total{instance="b:9518",device="r0",peer="a",peer_device="r0"}', values: 0+12x48 }
      - &sent-bc { series: 'rdmabench_probe_sent_total{instance="b:9518",device="r0",peer="c",peer_device="r0"}', values: 0+12x48 }
      - &sent-ca { series: 'rdmabench_probe_sent_total{instance="c:9518",device="r0",peer="a",peer_device="r0"}', values: 0+12x48 }
      - &sent-cb { series: 'rdmabench_probe_sent_total{instance="c:9518",device="r0",peer="b",peer_device="r0"}', values: 0+12x48 }
      - &lost-ab { series: 'rdmabench_probe_lost_total{instance="a:9518",device="r0",peer="b",peer_device="r0"}', values: 0x48 }
      - &lost-ac { series: 'rdmabench_probe_lost_total{instance="a:9518",device="r0",peer="c",peer_device="r0"}', values: 0x48 }
      - &lost-ba { series: 'rdmabench_probe_lost_total{instance="b:9518",device="r0",peer="a",peer_device="r0"}', values: 0x48 }
      - &lost-bc { series: 'rdmabench_probe_lost_total{instance="b:9518",device="r0",peer="c",peer_device="r0"}', values: 0x48 }
      - &lost-ca { series: 'rdmabench_probe_lost_total{instance="c:9518",device="r0",peer="a",peer_device="r0"}', values: 0x48 }
      - &lost-cb { series: 'rdmabench_probe_lost_total{instance="c:9518",device="r0",peer="b",peer_device="r0"}', values: 0x48 }
      - &up-ab { series: 'rdmabench_probe_peer_up{instance="a:9518",peer="b"}', values: 1x48 }
      - &up-ac { series: 'rdmabench_probe_peer_up{instance="a:9518",peer="c"}', values: 1x48 }
      - &up-ba { series: 'rdmabench_probe_peer_up{instance="b:9518",peer="a"}', values: 1x48 }
      - &up-bc { series: 'rdmabench_probe_peer_up{instance="b:9518",peer="c"}', values: 1x48 }
      - &up-ca { series: 'rdmabench_probe_peer_up{instance="c:9518",peer="a"}', values: 1x48 }
      - &up-cb { series: 'rdmabench_probe_peer_up{instance="c:9518",peer="b"}', values: 1x48 }
    promql_expr_test:
      - expr: &fired group without (alertstate, severity) (max_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 12m
        exp_samples: []

  - name: a silently dead port, which loses its own probes too, and comes back at 9m
    interval: 15s
    input_series:
      - *sent-ab
      - *sent-ac
      - *sent-ba
      - *sent-bc
      - *sent-ca
      - *sent-cb
      - { series: 'rdmabench_probe_lost_total{instance="a:9518",device="r0",peer="b",peer_device="r0"}', values: 0x8 10+12x27 336x11 }
      - { series: 'rdmabench_probe_lost_total{instance="a:9518",device="r0",peer="c",peer_device="r0"}', values: 0x8 10+12x27 336x11 }
      - { series: 'rdmabench_probe_lost_total{instance="b:9518",device="r0",peer="a",peer_device="r0"}', values: 0x8 10+12x27 336x11 }
      - *lost-bc
      - { series: 'rdmabench_probe_lost_total{instance="c:9518",device="r0",peer="a",peer_device="r0"}', values: 0x8 10+12x27 336x11 }
      - *lost-cb
      - *up-ab
      - *up-ac
      - *up-ba
      - *up-bc
      - *up-ca
      - *up-cb
    promql_expr_test:
      - expr: *fired
        eval_time: 3m
        exp_samples:
          - { labels: '{alertname="RdmaPortUnreachable",peer="a",peer_device="r0"}', value: 1 }
      - expr: *fired
        eval_time: 12m
        exp_samples:
          - { labels: '{alertname="RdmaPortUnreachable",peer="a",peer_device="r0"}', value: 1 }

  - name: a port that goes down, and loses some probes as it comes back at 7m
    interval: 15s
    input_series:
      - { series: 'rdmabench_probe_sent_total{instance="a:9518",device="r0",peer="b",peer_device="r0"}', values: 0+12x8 96x19 100+12x19 }
      - { series: 'rdmabench_probe_sent_total{instance="a:9518",device="r0",peer="c",peer_device="r0"}', values: 0+12x8 96x19 100+12x19 }
      - { series: 'rdmabench_probe_sent_total{instance="b:9518",device="r0",peer="a",peer_device="r0"}', values: 0+12x8 100 106x18 110+12x19 }
      - *sent-bc
      - { series: 'rdmabench_probe_sent_total{instance="c:9518",device="r0",peer="a",peer_device="r0"}', values: 0+12x8 100 106x18 110+12x19 }
      - *sent-cb
      - *lost-ab
      - *lost-ac
      - { series: 'rdmabench_probe_lost_total{instance="b:9518",device="r0",peer="a",peer_device="r0"}', values: 0x8 4 10x18 14x19 }
      - *lost-bc
      - { series: 'rdmabench_probe_lost_total{instance="c:9518",device="r0",peer="a",peer_device="r0"}', values: 0x8 4 10x18 14x19 }
      - *lost-cb
      - *up-ab
      - *up-ac
      - *up-ba
      - *up-bc
      - *up-ca
      - *up-cb
      - { series: 'rdmabench_port_up{instance="a:9518",device="r0"}', values: 1x8 0x18 1x20 }
      - { series: 'rdmabench_port_rate_bytes_per_second{instance="a:9518",device="r0"}', values: 50e9x8 100e9x9 1e9x8 50e9x20 }
      - { series: 'rdmabench_port_info{instance="a:9518",device="r0"}', values: 1x48 }
      - { series: 'rdmabench_port_link_errors_total{instance="a:9518",device="r0"}', values: 0x8 1x39 }
    promql_expr_test:
      - expr: *fired
        eval_time: 3m
        exp_samples:
          - { labels: '{alertname="RdmaPortDown",instance="a:9518",device="r0"}', value: 1 }
      - expr: *fired
        eval_time: 12m
        exp_samples:
          - { labels: '{alertname="RdmaPortDown",instance="a:9518",device="r0"}', value: 1 }

  - name: ports that were never up
    # r0 is up on the other hosts, r1 on none, and r2 on only half of them.
    interval: 15s
    input_series:
      - { series: 'rdmabench_port_up{instance="a:9518",device="r0"}', values: 0x48 }
      - { series: 'rdmabench_port_up{instance="b:9518",device="r0"}', values: 1x48 }
      - { series: 'rdmabench_port_up{instance="c:9518",device="r0"}', values: 1x48 }
      - { series: 'rdmabench_port_up{instance="a:9518",device="r1"}', values: 0x48 }
      - { series: 'rdmabench_port_up{instance="b:9518",device="r1"}', values: 0x48 }
      - { series: 'rdmabench_port_up{instance="c:9518",device="r1"}', values: 0x48 }
      - { series: 'rdmabench_port_up{instance="a:9518",device="r2"}', values: 0x48 }
      - { series: 'rdmabench_port_up{instance="b:9518",device="r2"}', values: 0x48 }
      - { series: 'rdmabench_port_up{instance="c:9518",device="r2"}', values: 1x48 }
    promql_expr_test:
      - expr: *fired
        eval_time: 12m
        exp_samples:
          - { labels: '{alertname="RdmaPortDown",instance="a:9518",device="r0"}', value: 1 }

  - name: a bad path that two probers find
    interval: 15s
    input_series:
      - *sent-ab
      - *sent-ac
      - *sent-ba
      - *sent-bc
      - *sent-ca
      - *sent-cb
      - *lost-ab
      - *lost-ac
      - { series: 'rdmabench_probe_lost_total{instance="b:9518",device="r0",peer="a",peer_device="r0"}', values: 0x8 1+1x39 }
      - *lost-bc
      - { series: 'rdmabench_probe_lost_total{instance="c:9518",device="r0",peer="a",peer_device="r0"}', values: 0x8 1+1x39 }
      - *lost-cb
      - *up-ab
      - *up-ac
      - *up-ba
      - *up-bc
      - *up-ca
      - *up-cb
      - { series: 'rdmabench_probe_bad_path{instance="b:9518",device="r0",peer="a",peer_device="r0",source_ports="49153"}', values: _x10 1x38 }
      - { series: 'rdmabench_probe_bad_path{instance="c:9518",device="r0",peer="a",peer_device="r0",source_ports="49155"}', values: _x14 1x34 }
    promql_expr_test:
      - expr: *fired
        eval_time: 3m
        exp_samples:
          - { labels: '{alertname="RdmaBadPath",device="r0"}', value: 1 }
      - expr: *fired
        eval_time: 12m
        exp_samples:
          - { labels: '{alertname="RdmaBadPath",device="r0"}', value: 1 }
    alert_rule_test:
      - alertname: RdmaBadPath
        eval_time: 3m
        exp_alerts:
          - exp_labels: { device: r0, severity: critical }
            exp_annotations:
              summary: >-
                Some paths on the rail of r0 lose probes, while others between the same ports do not.
                Trace the example's route, and check the links between the switches on it.
              example: r0 of b:9518 to r0 of a, from UDP source ports 49153

  - name: ports that train down
    # r0 of a does so now, and r1 of b did long ago. r2 is for storage, and slower on half of its hosts.
    interval: 15s
    input_series:
      - { series: 'rdmabench_port_up{instance="a:9518",device="r0"}', values: 1x48 }
      - { series: 'rdmabench_port_rate_bytes_per_second{instance="a:9518",device="r0"}', values: 50e9x8 25e9x39 }
      - { series: 'rdmabench_port_info{instance="a:9518",device="r0"}', values: 1x48 }
      - { series: 'rdmabench_port_up{instance="a:9518",device="r1"}', values: 1x48 }
      - { series: 'rdmabench_port_rate_bytes_per_second{instance="a:9518",device="r1"}', values: 50e9x48 }
      - { series: 'rdmabench_port_info{instance="a:9518",device="r1"}', values: 1x48 }
      - { series: 'rdmabench_port_up{instance="b:9518",device="r1"}', values: 1x48 }
      - { series: 'rdmabench_port_rate_bytes_per_second{instance="b:9518",device="r1"}', values: 25e9x48 }
      - { series: 'rdmabench_port_info{instance="b:9518",device="r1"}', values: 1x48 }
      - { series: 'rdmabench_port_up{instance="c:9518",device="r1"}', values: 1x48 }
      - { series: 'rdmabench_port_rate_bytes_per_second{instance="c:9518",device="r1"}', values: 50e9x48 }
      - { series: 'rdmabench_port_info{instance="c:9518",device="r1"}', values: 1x48 }
      - { series: 'rdmabench_port_up{instance="c:9518",device="r0"}', values: 1x48 }
      - { series: 'rdmabench_port_up{instance="a:9518",device="r2"}', values: 1x48 }
      - { series: 'rdmabench_port_rate_bytes_per_second{instance="a:9518",device="r2"}', values: 3e9x48 }
      - { series: 'rdmabench_port_info{instance="a:9518",device="r2"}', values: 1x48 }
      - { series: 'rdmabench_port_up{instance="b:9518",device="r2"}', values: 1x48 }
      - { series: 'rdmabench_port_rate_bytes_per_second{instance="b:9518",device="r2"}', values: 12e9x48 }
      - { series: 'rdmabench_port_info{instance="b:9518",device="r2"}', values: 1x48 }
    promql_expr_test:
      - expr: *fired
        eval_time: 3m
        exp_samples:
          - { labels: '{alertname="RdmaPortTrainedDown",instance="a:9518",device="r0"}', value: 1 }
          - { labels: '{alertname="RdmaPortTrainedDown",instance="b:9518",device="r1"}', value: 1 }
      - expr: *fired
        eval_time: 12m
        exp_samples:
          - { labels: '{alertname="RdmaPortTrainedDown",instance="a:9518",device="r0"}', value: 1 }
          - { labels: '{alertname="RdmaPortTrainedDown",instance="b:9518",device="r1"}', value: 1 }

  - name: PCIe links that train down
    # r0 of a loses lanes now, and r1 of b was always slow.
    interval: 15s
    input_series:
      - { series: 'rdmabench_port_up{instance="a:9518",device="r0"}', values: 1x48 }
      - { series: 'rdmabench_port_pcie_lanes{instance="a:9518",device="r0"}', values: 16x8 8x39 }
      - { series: 'rdmabench_port_info{instance="a:9518",device="r0"}', values: 1x48 }
      - { series: 'rdmabench_port_pcie_transfers_per_second{instance="a:9518",device="r0"}', values: 32e9x48 }
      - { series: 'rdmabench_port_up{instance="a:9518",device="r1"}', values: 1x48 }
      - { series: 'rdmabench_port_pcie_lanes{instance="a:9518",device="r1"}', values: 16x48 }
      - { series: 'rdmabench_port_info{instance="a:9518",device="r1"}', values: 1x48 }
      - { series: 'rdmabench_port_pcie_transfers_per_second{instance="a:9518",device="r1"}', values: 32e9x48 }
      - { series: 'rdmabench_port_up{instance="b:9518",device="r1"}', values: 1x48 }
      - { series: 'rdmabench_port_pcie_lanes{instance="b:9518",device="r1"}', values: 16x48 }
      - { series: 'rdmabench_port_info{instance="b:9518",device="r1"}', values: 1x48 }
      - { series: 'rdmabench_port_pcie_transfers_per_second{instance="b:9518",device="r1"}', values: 16e9x48 }
      - { series: 'rdmabench_port_up{instance="c:9518",device="r1"}', values: 1x48 }
      - { series: 'rdmabench_port_pcie_lanes{instance="c:9518",device="r1"}', values: 16x48 }
      - { series: 'rdmabench_port_info{instance="c:9518",device="r1"}', values: 1x48 }
      - { series: 'rdmabench_port_pcie_transfers_per_second{instance="c:9518",device="r1"}', values: 32e9x48 }
    promql_expr_test:
      - expr: *fired
        eval_time: 3m
        exp_samples:
          - { labels: '{alertname="RdmaPcieTrainedDown",instance="a:9518",device="r0"}', value: 1 }
          - { labels: '{alertname="RdmaPcieTrainedDown",instance="b:9518",device="r1"}', value: 1 }
      - expr: *fired
        eval_time: 12m
        exp_samples:
          - { labels: '{alertname="RdmaPcieTrainedDown",instance="a:9518",device="r0"}', value: 1 }
          - { labels: '{alertname="RdmaPcieTrainedDown",instance="b:9518",device="r1"}', value: 1 }

  - name: a lossy port
    interval: 15s
    input_series:
      - *sent-ab
      - *sent-ac
      - *sent-ba
      - *sent-bc
      - *sent-ca
      - *sent-cb
      - { series: 'rdmabench_probe_lost_total{instance="a:9518",device="r0",peer="b",peer_device="r0"}', values: 0x8 0.5+0.5x39 }
      - { series: 'rdmabench_probe_lost_total{instance="a:9518",device="r0",peer="c",peer_device="r0"}', values: 0x8 0.5+0.5x39 }
      - { series: 'rdmabench_probe_lost_total{instance="b:9518",device="r0",peer="a",peer_device="r0"}', values: 0x8 0.5+0.5x39 }
      - *lost-bc
      - { series: 'rdmabench_probe_lost_total{instance="c:9518",device="r0",peer="a",peer_device="r0"}', values: 0x8 0.5+0.5x39 }
      - *lost-cb
      - *up-ab
      - *up-ac
      - *up-ba
      - *up-bc
      - *up-ca
      - *up-cb
    promql_expr_test:
      - expr: *fired
        eval_time: 6m
        exp_samples: []
      - expr: *fired
        eval_time: 12m
        exp_samples:
          - { labels: '{alertname="RdmaPortLossy",peer="a",peer_device="r0"}', value: 1 }

  - name: link errors that go on, and a single burst
    interval: 15s
    input_series:
      - { series: 'rdmabench_port_up{instance="a:9518",device="r0"}', values: 1x48 }
      - { series: 'rdmabench_port_link_errors_total{instance="a:9518",device="r0"}', values: 0x8 1+1x39 }
      - { series: 'rdmabench_port_up{instance="b:9518",device="r0"}', values: 1x48 }
      - { series: 'rdmabench_port_link_errors_total{instance="b:9518",device="r0"}', values: 0x8 500x39 }
    promql_expr_test:
      - expr: *fired
        eval_time: 6m
        exp_samples: []
      - expr: *fired
        eval_time: 12m
        exp_samples:
          - { labels: '{alertname="RdmaPortErrors",instance="a:9518",device="r0"}', value: 1 }

  - name: a slow port, whose own probes are slow too
    interval: 15s
    input_series:
      - &slow-ba-10us { series: 'rdmabench_probe_rtt_seconds_bucket{instance="b:9518",device="r0",peer="a",peer_device="r0",le="0.00001"}', values: 0+12x8 96x39 }
      - &slow-ba-250us { series: 'rdmabench_probe_rtt_seconds_bucket{instance="b:9518",device="r0",peer="a",peer_device="r0",le="0.00025"}', values: 0+12x8 96x39 }
      - &rtt-ba-1ms { series: 'rdmabench_probe_rtt_seconds_bucket{instance="b:9518",device="r0",peer="a",peer_device="r0",le="0.001"}', values: 0+12x48 }
      - &rtt-ba-all { series: 'rdmabench_probe_rtt_seconds_bucket{instance="b:9518",device="r0",peer="a",peer_device="r0",le="+Inf"}', values: 0+12x48 }
      - &slow-ca-10us { series: 'rdmabench_probe_rtt_seconds_bucket{instance="c:9518",device="r0",peer="a",peer_device="r0",le="0.00001"}', values: 0+12x8 96x39 }
      - &slow-ca-250us { series: 'rdmabench_probe_rtt_seconds_bucket{instance="c:9518",device="r0",peer="a",peer_device="r0",le="0.00025"}', values: 0+12x8 96x39 }
      - &rtt-ca-1ms { series: 'rdmabench_probe_rtt_seconds_bucket{instance="c:9518",device="r0",peer="a",peer_device="r0",le="0.001"}', values: 0+12x48 }
      - &rtt-ca-all { series: 'rdmabench_probe_rtt_seconds_bucket{instance="c:9518",device="r0",peer="a",peer_device="r0",le="+Inf"}', values: 0+12x48 }
      - &slow-ab-10us { series: 'rdmabench_probe_rtt_seconds_bucket{instance="a:9518",device="r0",peer="b",peer_device="r0",le="0.00001"}', values: 0+12x8 96x39 }
      - &slow-ab-250us { series: 'rdmabench_probe_rtt_seconds_bucket{instance="a:9518",device="r0",peer="b",peer_device="r0",le="0.00025"}', values: 0+12x8 96x39 }
      - &rtt-ab-1ms { series: 'rdmabench_probe_rtt_seconds_bucket{instance="a:9518",device="r0",peer="b",peer_device="r0",le="0.001"}', values: 0+12x48 }
      - &rtt-ab-all { series: 'rdmabench_probe_rtt_seconds_bucket{instance="a:9518",device="r0",peer="b",peer_device="r0",le="+Inf"}', values: 0+12x48 }
      - &rtt-cb-10us { series: 'rdmabench_probe_rtt_seconds_bucket{instance="c:9518",device="r0",peer="b",peer_device="r0",le="0.00001"}', values: 0+12x48 }
      - &rtt-cb-250us { series: 'rdmabench_probe_rtt_seconds_bucket{instance="c:9518",device="r0",peer="b",peer_device="r0",le="0.00025"}', values: 0+12x48 }
      - &rtt-cb-1ms { series: 'rdmabench_probe_rtt_seconds_bucket{instance="c:9518",device="r0",peer="b",peer_device="r0",le="0.001"}', values: 0+12x48 }
      - &rtt-cb-all { series: 'rdmabench_probe_rtt_seconds_bucket{instance="c:9518",device="r0",peer="b",peer_device="r0",le="+Inf"}', values: 0+12x48 }
      - { series: 'rdmabench_port_timestamps{instance="a:9518",device="r0"}', values: 1x48 }
      - { series: 'rdmabench_port_timestamps{instance="b:9518",device="r0"}', values: 1x48 }
      - { series: 'rdmabench_port_timestamps{instance="c:9518",device="r0"}', values: 1x48 }
    promql_expr_test:
      - expr: *fired
        eval_time: 6m
        exp_samples: []
      - expr: *fired
        eval_time: 12m
        exp_samples:
          - { labels: '{alertname="RdmaSlowPort",peer="a",peer_device="r0"}', value: 1 }

  - name: busy hosts
    # b and c have no timestamps, so their round trips grow. Those of a do not, though b answers late.
    interval: 15s
    input_series:
      - *slow-ba-10us
      - *slow-ba-250us
      - *rtt-ba-1ms
      - *rtt-ba-all
      - *slow-ca-10us
      - *slow-ca-250us
      - *rtt-ca-1ms
      - *rtt-ca-all
      - &rtt-ab-10us { series: 'rdmabench_probe_rtt_seconds_bucket{instance="a:9518",device="r0",peer="b",peer_device="r0",le="0.00001"}', values: 0+12x48 }
      - &rtt-ab-250us { series: 'rdmabench_probe_rtt_seconds_bucket{instance="a:9518",device="r0",peer="b",peer_device="r0",le="0.00025"}', values: 0+12x48 }
      - *rtt-ab-1ms
      - *rtt-ab-all
      - { series: 'rdmabench_port_timestamps{instance="a:9518",device="r0"}', values: 1x48 }
      - { series: 'rdmabench_port_timestamps{instance="b:9518",device="r0"}', values: 0x48 }
      - { series: 'rdmabench_port_timestamps{instance="c:9518",device="r0"}', values: 0x48 }
      - { series: 'rdmabench_probe_peer_delay_seconds_total{instance="a:9518",device="r0",peer="b",peer_device="r0"}', values: 0+6x48 }
    promql_expr_test:
      - expr: *fired
        eval_time: 12m
        exp_samples: []

  - name: a host that is cut off
    interval: 15s
    input_series:
      - *sent-ab
      - *sent-ac
      - *sent-ba
      - *sent-bc
      - *sent-ca
      - *sent-cb
      - { series: 'rdmabench_probe_lost_total{instance="a:9518",device="r0",peer="b",peer_device="r0"}', values: 0x8 10+12x39 }
      - { series: 'rdmabench_probe_lost_total{instance="a:9518",device="r0",peer="c",peer_device="r0"}', values: 0x8 10+12x39 }
      - { series: 'rdmabench_probe_lost_total{instance="b:9518",device="r0",peer="a",peer_device="r0"}', values: 0x8 10+12x39 }
      - *lost-bc
      - { series: 'rdmabench_probe_lost_total{instance="c:9518",device="r0",peer="a",peer_device="r0"}', values: 0x8 10+12x39 }
      - *lost-cb
      - { series: 'rdmabench_probe_peer_up{instance="a:9518",peer="b"}', values: 1x9 0x38 }
      - { series: 'rdmabench_probe_peer_up{instance="a:9518",peer="c"}', values: 1x9 0x38 }
      - { series: 'rdmabench_probe_peer_up{instance="b:9518",peer="a"}', values: 1x9 0x38 }
      - *up-bc
      - { series: 'rdmabench_probe_peer_up{instance="c:9518",peer="a"}', values: 1x9 0x38 }
      - *up-cb
    promql_expr_test:
      - expr: *fired
        eval_time: 6m
        exp_samples: []
      - expr: *fired
        eval_time: 12m
        exp_samples:
          - { labels: '{alertname="RdmaPeerDown",peer="a"}', value: 1 }

  - name: a monitor that is killed, and back at 4m
    interval: 15s
    input_series:
      - { series: 'rdmabench_probe_sent_total{instance="b:9518",device="r0",peer="a",peer_device="r0"}', values: 0+12x8 104x7 116+12x31 }
      - *sent-bc
      - { series: 'rdmabench_probe_sent_total{instance="c:9518",device="r0",peer="a",peer_device="r0"}', values: 0+12x8 104x7 116+12x31 }
      - *sent-cb
      - { series: 'rdmabench_probe_lost_total{instance="b:9518",device="r0",peer="a",peer_device="r0"}', values: 0x8 8x39 }
      - *lost-bc
      - { series: 'rdmabench_probe_lost_total{instance="c:9518",device="r0",peer="a",peer_device="r0"}', values: 0x8 8x39 }
      - *lost-cb
      - { series: 'rdmabench_probe_peer_up{instance="b:9518",peer="a"}', values: 1x8 0x7 1x31 }
      - *up-bc
      - { series: 'rdmabench_probe_peer_up{instance="c:9518",peer="a"}', values: 1x8 0x7 1x31 }
      - *up-cb
    promql_expr_test:
      - expr: *fired
        eval_time: 12m
        exp_samples: []

  - name: a rolling restart, 30 s apart, each too quick for a scrape to see
    interval: 15s
    input_series:
      - { series: 'rdmabench_probe_sent_total{instance="a:9518",device="r0",peer="b",peer_device="r0"}', values: 0+12x8 0+12x39 }
      - { series: 'rdmabench_probe_sent_total{instance="a:9518",device="r0",peer="c",peer_device="r0"}', values: 0+12x8 0+12x39 }
      - { series: 'rdmabench_probe_sent_total{instance="b:9518",device="r0",peer="a",peer_device="r0"}', values: 0+12x10 0+12x37 }
      - { series: 'rdmabench_probe_sent_total{instance="b:9518",device="r0",peer="c",peer_device="r0"}', values: 0+12x10 0+12x37 }
      - { series: 'rdmabench_probe_sent_total{instance="c:9518",device="r0",peer="a",peer_device="r0"}', values: 0+12x12 0+12x35 }
      - { series: 'rdmabench_probe_sent_total{instance="c:9518",device="r0",peer="b",peer_device="r0"}', values: 0+12x12 0+12x35 }
      - { series: 'rdmabench_probe_lost_total{instance="a:9518",device="r0",peer="b",peer_device="r0"}', values: 0x10 12x37 }
      - { series: 'rdmabench_probe_lost_total{instance="a:9518",device="r0",peer="c",peer_device="r0"}', values: 0x12 12x35 }
      - { series: 'rdmabench_probe_lost_total{instance="b:9518",device="r0",peer="a",peer_device="r0"}', values: 0x8 12x1 0x37 }
      - { series: 'rdmabench_probe_lost_total{instance="b:9518",device="r0",peer="c",peer_device="r0"}', values: 0x12 12x35 }
      - { series: 'rdmabench_probe_lost_total{instance="c:9518",device="r0",peer="a",peer_device="r0"}', values: 0x8 12x3 0x35 }
      - { series: 'rdmabench_probe_lost_total{instance="c:9518",device="r0",peer="b",peer_device="r0"}', values: 0x10 12x1 0x35 }
      - *up-ab
      - *up-ac
      - *up-ba
      - *up-bc
      - *up-ca
      - *up-cb
    promql_expr_test:
      - expr: *fired
        eval_time: 12m
        exp_samples: []

  - name: a missing card, and a slower one whose name has shifted
    interval: 15s
    input_series:
      - { series: 'rdmabench_port_up{instance="a:9518",device="r0"}', values: 1x48 }
      - { series: 'rdmabench_port_up{instance="a:9518",device="r1"}', values: 1x48 }
      - { series: 'rdmabench_port_up{instance="b:9518",device="r0"}', values: 1x48 }
      - { series: 'rdmabench_port_up{instance="b:9518",device="r1"}', values: 1x48 }
      - { series: 'rdmabench_port_up{instance="c:9518",device="r0"}', values: 1x48 }
      - { series: 'rdmabench_port_info{instance="a:9518",device="r0",part="x"}', values: 1x48 }
      - { series: 'rdmabench_port_rate_bytes_per_second{instance="a:9518",device="r0"}', values: 50e9x48 }
      - { series: 'rdmabench_port_info{instance="b:9518",device="r0",part="x"}', values: 1x48 }
      - { series: 'rdmabench_port_rate_bytes_per_second{instance="b:9518",device="r0"}', values: 50e9x48 }
      - { series: 'rdmabench_port_info{instance="c:9518",device="r0",part="y"}', values: 1x48 }
      - { series: 'rdmabench_port_rate_bytes_per_second{instance="c:9518",device="r0"}', values: 3e9x48 }
    promql_expr_test:
      - expr: *fired
        eval_time: 12m
        exp_samples:
          - { labels: '{alertname="RdmaPortMissing",instance="c:9518"}', value: 1 }

  - name: a dead port whose list has other names for its peers
    interval: 15s
    input_series:
      - { series: 'rdmabench_probe_sent_total{instance="a:9518",device="r0",peer="b.example",peer_device="r0"}', values: 0+12x48 }
      - { series: 'rdmabench_probe_lost_total{instance="a:9518",device="r0",peer="b.example",peer_device="r0"}', values: 0+12x48 }
      - { series: 'rdmabench_probe_sent_total{instance="a:9518",device="r0",peer="c.example",peer_device="r0"}', values: 0+12x48 }
      - { series: 'rdmabench_probe_lost_total{instance="a:9518",device="r0",peer="c.example",peer_device="r0"}', values: 0+12x48 }
      - { series: 'rdmabench_probe_peer_up{instance="a:9518",peer="b.example"}', values: 1x48 }
      - { series: 'rdmabench_probe_peer_up{instance="a:9518",peer="c.example"}', values: 1x48 }
    promql_expr_test:
      - expr: *fired
        eval_time: 12m
        exp_samples: []
