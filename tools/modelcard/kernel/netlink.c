/* Answers to DCB_CMD_IEEE_GET and ETHTOOL_MSG_FEC_GET, as net/dcb/dcbnl.c and net/ethtool/fec.c lay them out. */
#include <linux/dcbnl.h>
#include <linux/ethtool_netlink.h>
#include <linux/genetlink.h>
#include <linux/rtnetlink.h>
#include <string.h>
#include <sys/socket.h>

#include "kernel/counter_files.h"
#include "kernel/device.h"
#include "kernel/file.h"
#include "kernel/netdev.h"

/* Both families have four bytes between the header and the attributes. */
enum { FIRST_ATTRIBUTE = NLMSG_HDRLEN + 4, DSCP_VALUES = 64 };

static __thread struct {
    int fd;
    size_t length;
    _Alignas(8) u8 bytes[2048];
} answer;

static const struct nlattr *find_attribute(const void *bytes, int length, u16 type)
{
    for (const struct nlattr *each = bytes; length >= NLA_HDRLEN && each->nla_len >= NLA_HDRLEN && each->nla_len <= length;) {
        if ((each->nla_type & NLA_TYPE_MASK) == type) return each;
        length -= NLA_ALIGN(each->nla_len);
        each = (const void *)each + NLA_ALIGN(each->nla_len);
    }
    return NULL;
}

static void *append(const void *bytes, size_t length)
{
    void *start = answer.bytes + answer.length;
    memcpy(start, bytes, length);
    answer.length += NLA_ALIGN(length);
    return start;
}

static struct nlattr *add_attribute(u16 type, const void *value, size_t length)
{
    struct nlattr *attribute = append(&(struct nlattr){NLA_HDRLEN + length, type}, NLA_HDRLEN);
    append(value, length);
    return attribute;
}

static struct nlattr *begin_nest(u16 type) { return add_attribute(type, "", 0); }
static void end_nest(struct nlattr *nest) { nest->nla_len = answer.bytes + answer.length - (u8 *)nest; }

/* A port that uses PFC trusts DSCP, and mlx5e then lists every value. DSCP 0 has the priority that its traffic takes. */
static void add_dcb(const struct port *port, const char *name)
{
    append(&(struct dcbmsg){.cmd = DCB_CMD_IEEE_GET}, sizeof(struct dcbmsg));
    add_attribute(DCB_ATTR_IFNAME, name, strlen(name) + 1);
    struct nlattr *settings = begin_nest(DCB_ATTR_IEEE);
    add_attribute(DCB_ATTR_IEEE_PFC, &(struct ieee_pfc){.pfc_cap = 8, .pfc_en = port->pfc}, sizeof(struct ieee_pfc));
    struct nlattr *table = begin_nest(DCB_ATTR_IEEE_APP_TABLE);
    for (int dscp = 0; dscp < DSCP_VALUES && port->pfc; dscp++) {
        const struct dcb_app entry = {IEEE_8021QAZ_APP_SEL_DSCP, dscp ? dscp / 8 : port->priority, dscp};
        add_attribute(DCB_ATTR_IEEE_APP, &entry, sizeof entry);
    }
    end_nest(table);
    end_nest(settings);
}

static void add_fec(int device, const char *name, bool with_counts)
{
    append(&(struct genlmsghdr){ETHTOOL_MSG_FEC_GET_REPLY, ETHTOOL_GENL_VERSION, 0}, GENL_HDRLEN);
    struct nlattr *header = begin_nest(ETHTOOL_A_FEC_HEADER | NLA_F_NESTED);
    add_attribute(ETHTOOL_A_HEADER_DEV_NAME, name, strlen(name) + 1);
    end_nest(header);
    struct nlattr *modes = begin_nest(ETHTOOL_A_FEC_MODES | NLA_F_NESTED);
    add_attribute(ETHTOOL_A_BITSET_NOMASK, "", 0);
    add_attribute(ETHTOOL_A_BITSET_SIZE, &(u32){__ETHTOOL_LINK_MODE_MASK_NBITS}, sizeof(u32));
    begin_nest(ETHTOOL_A_BITSET_BITS | NLA_F_NESTED);
    end_nest(modes);
    add_attribute(ETHTOOL_A_FEC_AUTO, &(u8){1}, 1);
    add_attribute(ETHTOOL_A_FEC_ACTIVE, &(u32){ETHTOOL_LINK_MODE_FEC_RS_BIT}, sizeof(u32));
    if (!with_counts) return;
    struct nlattr *counts = begin_nest(ETHTOOL_A_FEC_STATS | NLA_F_NESTED);
    add_attribute(ETHTOOL_A_FEC_STAT_CORRECTED, "", 0);
    add_attribute(ETHTOOL_A_FEC_STAT_UNCORR, &(u64){counter_value(device, CRC_ERRORS)}, sizeof(u64));
    add_attribute(ETHTOOL_A_FEC_STAT_CORR_BITS, &(u64){netdev_corrected_bits(device)}, sizeof(u64));
    end_nest(counts);
}

bool netlink_take(int fd, const void *request, size_t length)
{
    const struct file *file = file_get(fd, NETLINK_FILE);
    const struct nlmsghdr *asked = request;
    if (!file || length < FIRST_ATTRIBUTE) return false;
    const u8 *command = request + NLMSG_HDRLEN;
    const bool is_dcb = file->protocol == NETLINK_ROUTE && asked->nlmsg_type == RTM_GETDCB && command[1] == DCB_CMD_IEEE_GET;
    const bool is_fec = file->protocol == NETLINK_GENERIC && command[0] == ETHTOOL_MSG_FEC_GET;
    const struct nlattr *name = NULL, *flags = NULL;
    const struct nlattr *first =
        find_attribute(request + FIRST_ATTRIBUTE, length - FIRST_ATTRIBUTE, is_dcb ? DCB_ATTR_IFNAME : ETHTOOL_A_FEC_HEADER);
    if (first && is_dcb) name = first;
    if (first && is_fec) {
        name = find_attribute(first + 1, first->nla_len - NLA_HDRLEN, ETHTOOL_A_HEADER_DEV_NAME);
        flags = find_attribute(first + 1, first->nla_len - NLA_HDRLEN, ETHTOOL_A_HEADER_FLAGS);
    }
    const int device = name ? netdev_device((const char *)(name + 1)) : -1;
    if (device < 0) return false;

    memset(&answer, 0, sizeof answer);
    answer.fd = fd;
    struct nlmsghdr header = {.nlmsg_type = asked->nlmsg_type, .nlmsg_seq = asked->nlmsg_seq};
    struct nlmsghdr *reply = append(&header, sizeof header);
    if (is_dcb) add_dcb(&ports[device], (const char *)(name + 1));
    else add_fec(device, (const char *)(name + 1), flags && *(const u32 *)(flags + 1) & ETHTOOL_FLAG_STATS);
    reply->nlmsg_len = answer.length;
    if (asked->nlmsg_flags & NLM_F_ACK) {
        append(&(struct nlmsghdr){NLMSG_LENGTH(sizeof(struct nlmsgerr)), NLMSG_ERROR, NLM_F_CAPPED, asked->nlmsg_seq, 0}, NLMSG_HDRLEN);
        append(&(struct nlmsgerr){0, *asked}, sizeof(struct nlmsgerr));
    }
    return true;
}

size_t netlink_answer(int fd, void *room, size_t length, int flags)
{
    const size_t whole = answer.length;
    if (!whole || answer.fd != fd) return 0;
    memcpy(room, answer.bytes, MIN(whole, length));
    if (!(flags & MSG_PEEK)) answer.length = 0;
    return flags & MSG_TRUNC ? whole : MIN(whole, length);
}
