/* Creates EFA's address handles. The device looks at nothing but the GID. */
#include <errno.h>

#include "kernel/efa.h"
#include "kernel/object.h"

/* AHs of one GID in one PD share their number. */
static u32 number_for(const struct object *pd, const u8 *gid)
{
    bool used[EFA_MAX_AH] = {0};
    EACH(ah, pd->next) {
        if (!memcmp(ah->ah.gid, gid, 16)) return ah->ah.number;
        used[ah->ah.number] = true;
    }
    u32 number = 0;
    while (number < EFA_MAX_AH && used[number]) number++;
    return number;
}

int efa_create_ah(int fd, const struct ib_uverbs_create_ah *in, struct ib_uverbs_create_ah_resp *out,
                  struct efa_ibv_create_ah_resp *driver_out)
{
    struct object *pd = object_get(fd, in->pd_handle, PD);
    if (!pd || in->attr.port_num != 1 || (in->attr.is_global && in->attr.grh.sgid_index)) return EINVAL;
    /* Without is_global, the verbs core does not pass the GID on. */
    const u8 *gid = in->attr.is_global ? in->attr.grh.dgid : (const u8[16]){0};
    const u32 number = number_for(pd, gid);
    struct object *ah = number < EFA_MAX_AH ? object_create(fd, AH, pd) : NULL;
    if (!ah) return ENOMEM;
    memcpy(ah->ah.gid, gid, 16);
    driver_out->efa_address_handle = ah->ah.number = number;
    ah->next = pd->next;
    out->ah_handle = pd->next = handle_of(ah);
    return 0;
}
