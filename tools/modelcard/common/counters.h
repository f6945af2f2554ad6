/* A port's counters, as sysfs names them. */
#pragma once

/* Indices of the counters that the card moves. The rest stay at 0 unless MODELCARD_TICK names them. */
enum {
    XMIT_DATA, RCV_DATA, XMIT_PACKETS, RCV_PACKETS,
    UNICAST_XMIT_PACKETS, UNICAST_RCV_PACKETS, MULTICAST_XMIT_PACKETS, MULTICAST_RCV_PACKETS,
    LINK_DOWNED = 10,
    FIRST_HW_COUNTER = 21,
    RX_WRITES = FIRST_HW_COUNTER, RX_READS, RX_ATOMICS, OUT_OF_BUFFER, RNR_RETRIES, ACK_TIMEOUTS,
    REQ_ERRORS, REQ_FLUSHES, RESP_ERRORS, RESP_FLUSHES, REQ_ACCESS_ERRORS, RESP_ACCESS_ERRORS,
    FIRST_EFA_COUNTER = 47,
    EFA_TX_BYTES = FIRST_EFA_COUNTER, EFA_TX_PKTS, EFA_RX_BYTES, EFA_RX_PKTS, EFA_RX_DROPS,
    EFA_SEND_BYTES, EFA_SEND_WRS, EFA_RECV_BYTES, EFA_RECV_WRS,
    EFA_READ_WRS, EFA_READ_BYTES, EFA_READ_WR_ERR, EFA_READ_RESP_BYTES,
    EFA_WRITE_WRS, EFA_WRITE_BYTES, EFA_WRITE_WR_ERR, EFA_WRITE_RECV_BYTES,
    EFA_RETRANS_BYTES, EFA_RETRANS_PKTS, EFA_RETRANS_TIMEOUTS, EFA_UNRESPONSIVE_EVENTS, EFA_IMPAIRED_EVENTS,
    FIRST_EFA_DEVICE_COUNTER,
    EFA_ALLOC_PD_ERR = FIRST_EFA_DEVICE_COUNTER, EFA_CREATE_QP_ERR, EFA_CREATE_CQ_ERR, EFA_REG_MR_ERR,
    EFA_CREATE_AH_ERR,
    FIRST_OTHER_COUNTER = FIRST_EFA_DEVICE_COUNTER + 12,
    CRC_ERRORS = FIRST_OTHER_COUNTER, PCIE_CORRECTED, PCIE_NONFATAL,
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
    /* EFA has only these, in its port's hw_counters/, */
    [FIRST_EFA_COUNTER] = "tx_bytes", "tx_pkts", "rx_bytes", "rx_pkts", "rx_drops",
    "send_bytes", "send_wrs", "recv_bytes", "recv_wrs",
    "rdma_read_wrs", "rdma_read_bytes", "rdma_read_wr_err", "rdma_read_resp_bytes",
    "rdma_write_wrs", "rdma_write_bytes", "rdma_write_wr_err", "rdma_write_recv_bytes",
    "retrans_bytes", "retrans_pkts", "retrans_timeout_events", "unresponsive_remote_events",
    "impaired_remote_conn_events",
    /* and these in the device's own. */
    "alloc_pd_err", "create_qp_err", "create_cq_err", "reg_mr_err", "create_ah_err", "alloc_ucontext_err", "mmap_err",
    "submitted_cmds", "completed_cmds", "cmds_err", "no_completion_cmds", "keep_alive_rcvd",
    /* These are in the interface's statistics, and in the PCI function's folder. */
    [FIRST_OTHER_COUNTER] = "rx_crc_errors_phy", "aer_dev_correctable", "aer_dev_nonfatal",
};
