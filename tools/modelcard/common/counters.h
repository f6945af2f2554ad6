/* A port's counters, as sysfs names them. */
#pragma once

/* Indices of the counters that the card moves. The rest stay at 0 unless MODELCARD_TICK names them. */
enum {
    XMIT_DATA, RCV_DATA, XMIT_PACKETS, RCV_PACKETS,
    UNICAST_XMIT_PACKETS, UNICAST_RCV_PACKETS, MULTICAST_XMIT_PACKETS, MULTICAST_RCV_PACKETS,
    FIRST_HW_COUNTER = 21,
    RX_WRITES = FIRST_HW_COUNTER, RX_READS, RX_ATOMICS, OUT_OF_BUFFER, RNR_RETRIES, ACK_TIMEOUTS,
    REQ_ERRORS, REQ_FLUSHES, RESP_ERRORS, RESP_FLUSHES, REQ_ACCESS_ERRORS, RESP_ACCESS_ERRORS,
};

static const char *const counter_names[] = {
    /* counters/ */
    "port_xmit_data", "port_rcv_data", "port_xmit_packets", "port_rcv_packets", "unicast_xmit_packets",
    "unicast_rcv_packets", "multicast_xmit_packets", "multicast_rcv_packets", "port_xmit_wait", "symbol_error",
    "link_downed", "link_error_recovery", "port_rcv_errors", "port_xmit_discards", "VL15_dropped",
    "local_link_integrity_errors", "excessive_buffer_overrun_errors", "port_rcv_remote_physical_errors",
    "port_rcv_switch_relay_errors", "port_rcv_constraint_errors", "port_xmit_constraint_errors",
    /* hw_counters/ */
    "rx_write_requests", "rx_read_requests", "rx_atomic_requests", "out_of_buffer", "rnr_nak_retry_err",
    "local_ack_timeout_err", "req_cqe_error", "req_cqe_flush_error", "resp_cqe_error", "resp_cqe_flush_error",
    "req_remote_access_errors", "resp_remote_access_errors", "req_remote_invalid_request",
    "resp_local_length_error", "duplicate_request", "out_of_sequence", "packet_seq_err", "implied_nak_seq_err",
    "roce_adp_retrans", "roce_adp_retrans_to", "roce_slow_restart", "rx_icrc_encapsulated", "np_cnp_sent",
    "np_ecn_marked_roce_packets", "rp_cnp_handled", "rp_cnp_ignored",
};
