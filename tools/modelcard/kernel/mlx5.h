/* The commands whose arguments or answers are mlx5's own. Each that can fail returns 0 or an errno. */
#pragma once
#include "common/fabric.h"
/* After the types that it needs. */
#include <rdma/mlx5-abi.h>

/* mlx5_device.c */
void mlx5_query_context(const struct mlx5_ib_alloc_ucontext_req_v2 *in, struct mlx5_ib_alloc_ucontext_resp *out);
void mlx5_query_device(int device, void *out, size_t room);
void mlx5_query_features(void *driver_out, size_t room);

/* mlx5_queue.c */
int mlx5_create_cq(int fd, const struct ib_uverbs_ex_create_cq *in, u32 flags, const struct mlx5_ib_create_cq *driver,
                   struct ib_uverbs_create_cq_resp *out, struct mlx5_ib_create_cq_resp *driver_out);
int mlx5_create_srq(int fd, const struct ib_uverbs_create_xsrq *in, const struct mlx5_ib_create_srq *driver,
                    struct ib_uverbs_create_srq_resp *out, struct mlx5_ib_create_srq_resp *driver_out);

/* mlx5_qp.c */
int mlx5_create_qp(int fd, const struct ib_uverbs_ex_create_qp *in, u32 flags, const struct mlx5_ib_create_qp *driver,
                   struct ib_uverbs_create_qp_resp *out);
int mlx5_modify_qp(int fd, const struct ib_uverbs_modify_qp *in, struct mlx5_ib_modify_qp_resp *driver_out);

/* mlx5_mmap.c */
int mlx5_alloc_uar(int fd, u32 *id, u64 *mmap_offset);
void mlx5_free_uar(u32 id);
void mlx5_free_all_uars(int fd);
void *mlx5_mmap(int device, size_t length, u64 offset); /* Fails as mmap does. */
