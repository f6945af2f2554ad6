/* Checks the stand-ins for the GPU drivers, and the card's use of their memory, through libibverbs and libmlx5.
 * The numbers are those of the vendors' headers, and are not taken from the model's.
 *
 *   cc -o gpu tools/modelcard/tests/gpu.c -libverbs -ldl && MODELCARD_GPUS="cuda rocm" scripts/modelcard ./gpu
 *
 * With no argument it checks a plain host, and then runs itself on each other kind of host.
 */
#define _GNU_SOURCE
#include <ctype.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define NEED(condition) need((condition), #condition)
#define EXPECT(actual, expected) expect(#actual, actual, expected)

/* Every argument of the drivers' calls is an integer or a pointer, so one type of function serves for all. */
#define CALL(library, name, ...) call(library, #name, (long[5]){__VA_ARGS__})
#define CU(name, ...) CALL("libcuda.so.1", name, __VA_ARGS__)
#define HIP(name, ...) CALL("libamdhip64.so", name, __VA_ARGS__)
#define HSA(name, ...) CALL("libhsa-runtime64.so.1", name, __VA_ARGS__)
#define AT(variable) ((long)&(variable))

enum { PAGE = 4096, SIZE = 10000, MIB = 1 << 20, DEVICE_TO_HOST = 2 };
enum { ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ };

static struct ibv_pd *pd;
static struct ibv_cq *cq;
static long on_cuda, on_rocm; /* SIZE bytes on each GPU. */
static int failures;

static void need(bool held, const char *what)
{
    if (held) return;
    fprintf(stderr, "gpu: failed: %s (%m)\n", what);
    exit(1);
}

static void expect(const char *what, long actual, long expected)
{
    if (actual == expected) printf("ok     %s is %ld\n", what, actual);
    else printf("FAILED %s is %ld, not %ld\n", what, actual, expected);
    failures += actual != expected;
}

static int call(const char *library, const char *name, const long *args)
{
    void *handle = dlopen(library, RTLD_NOW);
    need(handle, library);
    int (*function)(long, long, long, long, long) = dlsym(handle, name);
    need(function, name);
    return function(args[0], args[1], args[2], args[3], args[4]);
}

static void open_card(void)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    NEED(devices && *devices);
    struct ibv_context *context = ibv_open_device(*devices);
    NEED(context && (pd = ibv_alloc_pd(context)) && (cq = ibv_create_cq(context, 16, NULL, NULL, 0)));
}

static void allocate(void)
{
    long context;
    NEED(!CU(cuInit, 0) && !CU(cuDevicePrimaryCtxRetain, AT(context), 0) && !CU(cuCtxSetCurrent, context));
    NEED(!CU(cuMemAlloc_v2, AT(on_cuda), SIZE) && !HIP(hipMalloc, AT(on_rocm), SIZE));
}

/* An RC QP that is connected to itself. */
static struct ibv_qp *looped_qp(void)
{
    struct ibv_port_attr port;
    struct ibv_qp_init_attr init = {.send_cq = cq, .recv_cq = cq, .cap = {4, 4, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    struct ibv_qp *qp = ibv_create_qp(pd, &init);
    NEED(qp && !ibv_query_port(pd->context, 1, &port));
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = ACCESS,
                               .path_mtu = IBV_MTU_1024, .dest_qp_num = qp->qp_num, .timeout = 1,
                               .ah_attr = {.dlid = port.lid, .port_num = 1}};
    NEED(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    attr.qp_state = IBV_QPS_RTR;
    NEED(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                       IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    attr.qp_state = IBV_QPS_RTS;
    NEED(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                       IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
    return qp;
}

static int next_status(void)
{
    struct ibv_wc wc;
    while (!ibv_poll_cq(cq, 1, &wc)) usleep(100);
    return wc.status;
}

/* Moves bytes from the CUDA GPU to the ROCm GPU, and gives the completion's status. */
static int transfer(enum ibv_wr_opcode opcode, struct ibv_mr *from, struct ibv_mr *to, unsigned length)
{
    NEED(from && to);
    struct ibv_qp *qp = looped_qp();
    struct ibv_sge source = {on_cuda, length, from->lkey}, target = {on_rocm, length, to->lkey};
    struct ibv_recv_wr receive = {.sg_list = &target, .num_sge = 1}, *bad_receive;
    struct ibv_send_wr send = {.sg_list = &source, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED,
                               .wr.rdma = {on_rocm, to->rkey}}, *bad_send;
    NEED(opcode != IBV_WR_SEND || !ibv_post_recv(qp, &receive, &bad_receive));
    NEED(!ibv_post_send(qp, &send, &bad_send));
    return opcode == IBV_WR_SEND ? next_status() | next_status() : next_status();
}

static bool write_arrives(struct ibv_mr *from, struct ibv_mr *to)
{
    static char sent[SIZE], arrived[SIZE];
    for (int index = 0; index < SIZE; index++) sent[index] = rand();
    NEED(!CU(cuMemcpyHtoD_v2, on_cuda, AT(sent), SIZE) && !HIP(hipMemset, on_rocm, 0, SIZE));
    NEED(!transfer(IBV_WR_RDMA_WRITE, from, to, SIZE));
    NEED(!HIP(hipMemcpy, AT(arrived), on_rocm, SIZE, DEVICE_TO_HOST));
    return !memcmp(sent, arrived, SIZE);
}

static struct ibv_mr *by_pointer(long address, int access) { return ibv_reg_mr(pd, (void *)address, SIZE, access); }
static int refusal(const struct ibv_mr *mr) { return mr ? 0 : errno; }
static int export_cuda(int *fd) { return CU(cuMemGetHandleForAddressRange, (long)fd, on_cuda & -PAGE, 3 * PAGE, 1, 0); }

/* Runs this program on a host with other settings, and gives its exit status, or minus its signal. */
static int run_as(const char *scene, char *const *settings)
{
    fflush(stdout);
    const pid_t child = fork();
    if (!child) {
        for (; *settings; settings++) putenv(*settings);
        execl("/proc/self/exe", "gpu", scene, NULL);
        _exit(127);
    }
    int status;
    NEED(waitpid(child, &status, 0) == child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}
#define RUN_AS(scene, ...) run_as(scene, (char *[]){__VA_ARGS__, NULL})

static void *on_new_thread(void *unused)
{
    int device = -1;
    EXPECT(CU(cuMemsetD8_v2, on_cuda, 0, SIZE), 201);
    EXPECT(HIP(hipGetDevice, AT(device)) + device, 0);
    return unused;
}

static void check_memory(void)
{
    long address, free_bytes, total, word = 0;
    int ends[2];
    EXPECT(on_cuda % 256 == 0 && on_cuda % PAGE != 0, true);
    EXPECT(!CU(cuMemcpyDtoH_v2, AT(word), on_cuda, sizeof word) && word, true);
    EXPECT(!HIP(hipMemcpy, AT(word), on_rocm, sizeof word, DEVICE_TO_HOST) && word, true);
    EXPECT(CU(cuMemsetD8_v2, on_cuda, 0, SIZE + 1), 1);
    EXPECT(HIP(hipMemset, on_rocm, 0, SIZE + 1), 1);
    EXPECT(!CU(cuMemGetInfo_v2, AT(free_bytes), AT(total)) && total == 1024 * MIB && free_bytes < total, true);
    EXPECT(CU(cuMemAlloc_v2, AT(address), total), 2);
    EXPECT(HIP(hipMalloc, AT(address), total), 2);
    NEED(!pipe(ends));
    EXPECT(write(ends[1], (void *)on_cuda, 1) < 0 ? errno : 0, EFAULT);
    EXPECT(write(ends[1], (void *)on_rocm, 1) < 0 ? errno : 0, EFAULT);
}

static void check_dmabufs(void)
{
    int cuda_fd, rocm_fd;
    long offset;
    EXPECT(CU(cuMemGetHandleForAddressRange, AT(cuda_fd), on_cuda, PAGE, 1, 0), 1);
    EXPECT(CU(cuMemGetHandleForAddressRange, AT(cuda_fd), on_cuda & -PAGE, 4 * PAGE, 1, 0), 1);
    EXPECT(HSA(hsa_amd_portable_export_dmabuf, on_rocm, 4 * PAGE, AT(rocm_fd), AT(offset)), 0x1003);
    NEED(!export_cuda(&cuda_fd) && !HSA(hsa_amd_portable_export_dmabuf, on_rocm, SIZE, AT(rocm_fd), AT(offset)));
    EXPECT(offset > 0, true);
    EXPECT(refusal(ibv_reg_dmabuf_mr(pd, 0, SIZE, on_cuda, cuda_fd, ACCESS)), EINVAL);
    EXPECT(refusal(ibv_reg_dmabuf_mr(pd, 0, 3 * PAGE + 1, 0, cuda_fd, ACCESS)), EINVAL);
    EXPECT(refusal(ibv_reg_dmabuf_mr(pd, 0, PAGE, 0, cuda_fd, ACCESS | IBV_ACCESS_ON_DEMAND)), EINVAL);
    struct ibv_mr *from = ibv_reg_dmabuf_mr(pd, on_cuda % PAGE, SIZE, on_cuda, cuda_fd, ACCESS);
    struct ibv_mr *to = ibv_reg_dmabuf_mr(pd, offset, SIZE, on_rocm, rocm_fd, ACCESS);
    struct ibv_mr *without_offset = ibv_reg_dmabuf_mr(pd, 0, SIZE, on_rocm, rocm_fd, ACCESS);
    NEED(!close(cuda_fd) && !HSA(hsa_amd_portable_close_dmabuf, rocm_fd));
    EXPECT(write_arrives(from, to), true);
    EXPECT(write_arrives(from, without_offset), false);
    EXPECT(transfer(IBV_WR_RDMA_WRITE, by_pointer(on_cuda, IBV_ACCESS_ON_DEMAND), to, 64), IBV_WC_LOC_PROT_ERR);
}

static void plain_host(void)
{
    long address;
    EXPECT(CU(cuDeviceGetCount, AT(address)), 3);
    EXPECT(CU(cuInit, 0), 0);
    EXPECT(CU(cuMemAlloc_v2, AT(address), SIZE), 201);
    allocate();
    open_card();
    check_memory();
    check_dmabufs();
    EXPECT(refusal(by_pointer(on_cuda, ACCESS)), EFAULT);
    EXPECT(refusal(by_pointer(on_rocm, ACCESS)), EFAULT);
    EXPECT(access("/sys/module/nvidia_peermem/version", R_OK), -1);
    EXPECT(access("/sys/class/infiniband/mlx5_0/device/iommu_group", F_OK), -1);
    EXPECT(CU(cuDevicePrimaryCtxRelease_v2, 0), 0);
    EXPECT(CU(cuCtxSynchronize, 0), 709);
}

static void peer_memory(void)
{
    allocate();
    open_card();
    EXPECT(access("/sys/module/nvidia_peermem/version", R_OK), 0);
    EXPECT(access("/sys/kernel/mm/memory_peers/amdkfd/version", R_OK), 0);
    EXPECT(write_arrives(by_pointer(on_cuda, ACCESS), by_pointer(on_rocm, ACCESS)), true);
}

static void small_send(void)
{
    allocate();
    open_card();
    EXPECT(transfer(IBV_WR_SEND, by_pointer(on_cuda, ACCESS), by_pointer(on_rocm, ACCESS), 8), IBV_WC_SUCCESS);
}

static void touch_cuda(void)
{
    allocate();
    (void)*(volatile char *)on_cuda;
}

static void touch_rocm(void)
{
    allocate();
    *(volatile char *)on_rocm = 0;
}

static void no_dmabuf(void)
{
    int supported = 1, fd;
    long offset;
    allocate();
    EXPECT(CU(cuDeviceGetAttribute, AT(supported), 124, 0) + supported, 0);
    EXPECT(export_cuda(&fd), 801);
    EXPECT(HSA(hsa_amd_portable_export_dmabuf, on_rocm, SIZE, AT(fd), AT(offset)), 0x1000);
}

static void none_visible(void)
{
    EXPECT(CU(cuInit, 0), 100);
    EXPECT(HIP(hipInit, 0), 100);
}

/* Each GPU's memory, in MiB, is its place in the list. */
static void some_visible(void)
{
    long bytes;
    pthread_t thread;
    allocate();
    EXPECT(CU(cuDeviceTotalMem_v2, AT(bytes), 0) + bytes / MIB, 2);
    EXPECT(CU(cuDeviceTotalMem_v2, AT(bytes), 1), 101);
    EXPECT(HIP(hipDeviceTotalMem, AT(bytes), 0) + bytes / MIB, 3);
    EXPECT(HIP(hipSetDevice, 1), 0);
    NEED(!pthread_create(&thread, NULL, on_new_thread, NULL) && !pthread_join(thread, NULL));
}

static int read_file(const char *folder, const char *name, void *into, size_t room)
{
    char path[PATH_MAX + 32];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    const int fd = open(path, O_RDONLY), length = read(fd, into, room);
    close(fd);
    return length;
}

/* A bridge's ACS control register, or -1. */
static int acs_control(const char *bridge)
{
    unsigned words[1024] = {0};
    read_file(bridge, "config", words, sizeof words);
    for (unsigned at = 0x100 / 4; at; at = words[at] >> 22)
        if ((words[at] & 0xffff) == 0xd) return words[at + 1] >> 16;
    return -1;
}

/* The card and the CUDA GPU share a switch. */
static void pci_tree(void)
{
    enum { REDIRECTS = 0xc, LEVEL = sizeof "/0000:00:00.0" - 1 };
    const char *acs = getenv("MODELCARD_ACS");
    char address[16], link[64], card[PATH_MAX], gpu[PATH_MAX], type[16] = "";
    NEED(!CU(cuInit, 0) && !CU(cuDeviceGetPCIBusId, AT(address), sizeof address, 0));
    for (char *c = address; *c; c++) *c = tolower(*c);
    sprintf(link, "/sys/bus/pci/devices/%s", address);
    NEED(realpath(link, gpu) && realpath("/sys/class/infiniband/mlx5_0/device", card));
    const size_t upstream = strlen("/sys/devices/pci0000:00") + 2 * LEVEL;
    EXPECT(strlen(gpu), upstream + 2 * LEVEL);
    EXPECT(!strncmp(gpu, card, upstream) && strncmp(gpu, card, upstream + LEVEL), true);
    EXPECT(read_file(gpu, "iommu_group/type", type, sizeof type) > 0 && !strcmp(type, "DMA-FQ\n"), true);
    gpu[upstream + LEVEL] = 0;
    if (!strcmp(acs, "hidden")) EXPECT(acs_control(gpu), -1);
    else EXPECT(acs_control(gpu) & REDIRECTS, atoi(acs) ? REDIRECTS : 0);
}

static void other_hosts(void)
{
    char *peermem = "MODELCARD_PEERMEM=1", *iommu = "MODELCARD_IOMMU=DMA-FQ";
    char *card = "MODELCARD_DEVICES=ib,switch=1", *gpu = "MODELCARD_GPUS=cuda,switch=1";
    char *four = "MODELCARD_GPUS=cuda,memory=1 cuda,memory=2 rocm,memory=3 rocm,memory=4";
    EXPECT(RUN_AS("touch_cuda", peermem), -SIGSEGV);
    EXPECT(RUN_AS("touch_rocm", peermem), -SIGSEGV);
    EXPECT(RUN_AS("peer_memory", peermem), 0);
    EXPECT(RUN_AS("small_send", peermem), -SIGSEGV);
    EXPECT(RUN_AS("small_send", peermem, "MLX5_SCATTER_TO_CQE=0"), 0);
    EXPECT(RUN_AS("no_dmabuf", "MODELCARD_GPUS=cuda,nodmabuf rocm,nodmabuf"), 0);
    EXPECT(RUN_AS("none_visible", "CUDA_VISIBLE_DEVICES=", "HIP_VISIBLE_DEVICES=-1"), 0);
    EXPECT(RUN_AS("some_visible", four, "CUDA_VISIBLE_DEVICES=1,7,0", "ROCR_VISIBLE_DEVICES=1,0",
                  "HIP_VISIBLE_DEVICES=1,0"), 0);
    EXPECT(RUN_AS("pci_tree", card, gpu, iommu, "MODELCARD_ACS=0"), 0);
    EXPECT(RUN_AS("pci_tree", card, gpu, iommu, "MODELCARD_ACS=1"), 0);
    EXPECT(RUN_AS("pci_tree", card, gpu, iommu, "MODELCARD_ACS=hidden"), 0);
}

int main(int argc, char **argv)
{
#define SCENE(name) if (!strcmp(argv[1], #name)) name()
    if (argc < 2) {
        plain_host();
        other_hosts();
        return failures > 0;
    }
    setrlimit(RLIMIT_CORE, &(struct rlimit){0}); /* Some scenes are meant to crash. */
    SCENE(touch_cuda);
    SCENE(touch_rocm);
    SCENE(peer_memory);
    SCENE(small_send);
    SCENE(no_dmabuf);
    SCENE(none_visible);
    SCENE(some_visible);
    SCENE(pci_tree);
    return failures > 0;
}
