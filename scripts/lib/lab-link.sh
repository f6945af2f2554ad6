# shellcheck shell=bash
# Run in a lone guest, it joins two new devices by a cable: rxe1 on eth1 at 198.51.100.1, and rxe2 on eth2 at .2.
# rxe knows only the first network namespace, so routing rules keep their packets from taking the loopback.
set -e
ip link add eth1 type veth peer name eth2
echo 0 >/proc/sys/net/ipv4/conf/all/rp_filter
ip rule add priority 100 lookup local
ip rule delete priority 0
for end in 1 2; do
  other=$((3 - end))
  echo 1 >"/proc/sys/net/ipv4/conf/eth$end/accept_local"
  # Its announcements would be counted with the traffic.
  echo 1 >"/proc/sys/net/ipv6/conf/eth$end/disable_ipv6"
  ip link set "eth$end" address "52:54:00:00:01:0$end" mtu 9000 up
  ip address add "198.51.100.$end/24" dev "eth$end"
  ip neighbour add "198.51.100.$other" lladdr "52:54:00:00:01:0$other" dev "eth$end"
  ip rule add priority 10 iif "eth$end" lookup local
  ip rule add priority 20 from "198.51.100.$end" to "198.51.100.$other" lookup "$end"
  ip route add "198.51.100.$other" dev "eth$end" table "$end"
  rdma link add "rxe$end" type rxe netdev "eth$end"
done
