# Prometheus rules for `rdmabench monitor`. Scrape it, and evaluate these, at least every 15 s.
#
# A bad port also loses the probes that it sends. So a port is judged by all who probe it, and never by one pair.
# That takes three hosts: of two, both are named.
groups:
  - name: rdmabench
    rules:
      - record: rdmabench:probe_loss:ratio45s
        expr: rate(rdmabench_probe_lost_total[45s]) / (rate(rdmabench_probe_sent_total[45s]) > 0)

      - record: rdmabench:prober:reaches_nobody
        expr: |
          min by (instance, device) (rdmabench:probe_loss:ratio45s) > 0.9
          and count by (instance, device) (rdmabench:probe_loss:ratio45s) > 1

      - alert: RdmaPortUnreachable
        # Probes are lost for a while, too, when a port goes down or a monitor restarts. So the losses must have
        # begun over 15 s ago and not be tailing off, and the peer's monitor must have answered throughout.
        # A lone prober that reaches none of its peers is no witness.
        expr: |
          min by (peer, peer_device) (rdmabench:probe_loss:ratio45s) > 0.9
          and on (peer, peer_device) (
            count by (peer, peer_device) (rdmabench:probe_loss:ratio45s) > 1
            or
            rdmabench:probe_loss:ratio45s unless on (instance, device) rdmabench:prober:reaches_nobody
          )
          and on (peer, peer_device) (
            rdmabench_probe_lost_total offset 15s > rdmabench_probe_lost_total offset 30s
            and
            rdmabench_probe_lost_total - rdmabench_probe_lost_total offset 15s > 7 * rate(rdmabench_probe_lost_total[45s])
          )
          and on (peer) avg by (peer) (min_over_time(rdmabench_probe_peer_up[45s])) > 0.5
        labels: { severity: critical }
        annotations:
          summary: >-
            {{ $labels.peer_device }} of {{ $labels.peer }} is up, but nobody reaches it.
            Drain the host, then check the port's address, its switch port and its cable.

      - alert: RdmaPortDown
        # A port that was not up all day, and is not up on most other hosts, is taken to have no cable.
        expr: |
          max by (instance, device) (rdmabench_port_up) == 0
          and (
            max by (instance, device) (max_over_time(rdmabench_port_up[1d])) == 1
            or
            max by (instance, device) (rdmabench_port_up)
            and on (device) sum by (device) (rdmabench_port_up) > (count by (device) (rdmabench_port_up) - 1) / 2
          )
        for: 15s
        labels: { severity: critical }
        annotations:
          summary: >-
            {{ $labels.device }} of {{ $labels.instance }} is down.
            Check its cable and its switch port, and on InfiniBand the subnet manager.

      - alert: RdmaPortMissing
        expr: count by (instance) (rdmabench_port_up) < scalar(floor(quantile(0.5, count by (instance) (rdmabench_port_up))))
        for: 15s
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has fewer RDMA ports than most hosts. Look for the card in lspci and dmesg."

      - alert: RdmaBadPath
        expr: count by (device) (rdmabench_probe_bad_path)
        labels: { severity: critical }
        annotations:
          summary: >-
            Some paths on the rail of {{ $labels.device }} lose probes, while others between the same ports do not.
            Trace the example's route, and check the links between the switches on it.
          example: >-
            {{ range printf "topk(1, rdmabench_probe_bad_path{device=%q})" $labels.device | query -}}
            {{ .Labels.device }} of {{ .Labels.instance }} to {{ .Labels.peer_device }} of {{ .Labels.peer }},
            from UDP source ports {{ .Labels.source_ports }}
            {{- end }}

      # Only cards of one model and name are each other's peers, since names shift from host to host.
      - record: rdmabench:up_port:info
        expr: max by (instance, device, network, part) (rdmabench_port_info and on (instance, device) rdmabench_port_up == 1)

      - record: rdmabench:up_port_rate:bytes_per_second
        expr: rdmabench:up_port:info * on (instance, device) group_left max by (instance, device) (rdmabench_port_rate_bytes_per_second)

      - record: rdmabench:up_port_pcie:transfers_per_second
        expr: |
          rdmabench:up_port:info * on (instance, device) group_left
          max by (instance, device) (rdmabench_port_pcie_lanes * rdmabench_port_pcie_transfers_per_second)

      # The lower median, so that half of the hosts are not taken for most.
      - record: rdmabench:up_port_rate:median
        expr: |
          max by (device, network, part) (
            rdmabench:up_port_rate:bytes_per_second
            <= on (device, network, part) group_left quantile by (device, network, part) (0.5, rdmabench:up_port_rate:bytes_per_second)
          )

      - record: rdmabench:up_port_pcie:median
        expr: |
          max by (device, network, part) (
            rdmabench:up_port_pcie:transfers_per_second
            <= on (device, network, part) group_left quantile by (device, network, part) (0.5, rdmabench:up_port_pcie:transfers_per_second)
          )

      - alert: RdmaPortTrainedDown
        expr: |
          rdmabench:up_port_rate:bytes_per_second < max_over_time(rdmabench:up_port_rate:bytes_per_second[1d])
          or
          rdmabench:up_port_rate:bytes_per_second < on (device, network, part) group_left rdmabench:up_port_rate:median
        for: 15s
        labels: { severity: warning }
        annotations:
          summary: >-
            {{ $labels.device }} of {{ $labels.instance }} runs at {{ humanize $value }}B/s, below its earlier rate or
            that of most hosts. Reseat or replace its cable, and check the speed set on its switch port.

      - alert: RdmaPcieTrainedDown
        expr: |
          rdmabench:up_port_pcie:transfers_per_second < max_over_time(rdmabench:up_port_pcie:transfers_per_second[1d])
          or
          rdmabench:up_port_pcie:transfers_per_second < on (device, network, part) group_left rdmabench:up_port_pcie:median
        for: 15s
        labels: { severity: warning }
        annotations:
          summary: >-
            The PCIe link of {{ $labels.device }} of {{ $labels.instance }} is narrower or slower than it was, or than
            on most hosts. Reseat the card, and check its slot's settings in the firmware.

  # Each `for` is longer than its window, so that a single event raises nothing.
  - name: rdmabench-slow
    interval: 1m
    rules:
      - alert: RdmaPortLossy
        expr: |
          avg by (peer, peer_device) (
            rate(rdmabench_probe_lost_total[3m]) / (rate(rdmabench_probe_sent_total[3m]) > 0) > bool 0.01
            unless on (instance, device) rdmabench:prober:reaches_nobody
          ) > 0.5
          and on (peer) avg by (peer) (min_over_time(rdmabench_probe_peer_up[3m])) > 0.5
          unless on (peer, peer_device) max_over_time(rdmabench_probe_bad_path[3m])
          unless on (peer, peer_device) max_over_time(ALERTS{alertname="RdmaPortUnreachable"}[3m])
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: >-
            Most hosts lose over 1% of their probes to {{ $labels.peer_device }} of {{ $labels.peer }}.
            Clean or replace its cable, and look for drops on its switch port.

      - alert: RdmaPortErrors
        expr: max by (instance, device) (rate(rdmabench_port_link_errors_total[3m]) > 0 and rdmabench_port_up == 1)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: >-
            {{ $labels.device }} of {{ $labels.instance }} keeps counting link errors.
            Clean or replace its cable and transceivers.

      - alert: RdmaSlowPort
        # Without the card's timestamps, a busy host looks like a slow network.
        expr: |
          avg by (peer, peer_device) (
            histogram_quantile(0.5, rate(rdmabench_probe_rtt_seconds_bucket[3m])) > bool 250e-6
            and on (instance, device) rdmabench_port_timestamps == 1
          ) > 0.5
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: >-
            From most hosts, the median round trip to {{ $labels.peer_device }} of {{ $labels.peer }} is over 250 µs.
            Look for congestion and pause frames on its switch port.

      - alert: RdmaPeerDown
        expr: avg by (peer) (rdmabench_probe_peer_up) < 0.5
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: >-
            Most hosts cannot reach the monitor of {{ $labels.peer }}.
            Check the host, its monitor and its token, or take it off the list of peers.
