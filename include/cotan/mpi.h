/* A process group over MPI 3 or later. All of this is compiled in your program, so one build of the
 * library serves every MPI. cotan.h leaves it out. Include it after <mpi.h>:
 *
 *     MPI_Init(&argc, &argv);
 *     ct_process_group *group = ct_mpi_process_group(MPI_COMM_WORLD);
 *     ...
 *     if (failed || ct_process_group_free(group) != CT_OK)
 *         MPI_Abort(MPI_COMM_WORLD, 1);
 *     MPI_Finalize();
 */
#ifndef COTAN_MPI_H
#define COTAN_MPI_H

#include <cotan/distributed.h>

#ifdef MPI_VERSION
#include <stdlib.h>

typedef struct cti_mpi {
    MPI_Comm comm;
    MPI_Request request;
} cti_mpi;

static inline ct_status cti_mpi_status(int code) {
    char text[MPI_MAX_ERROR_STRING] = "MPI failed";
    int length = 0;
    if (code == MPI_SUCCESS)
        return CT_OK;
    MPI_Error_string(code, text, &length);
    return ct_set_error(CT_ERROR_COMMUNICATION, text);
}

static inline ct_status cti_mpi_all_reduce(void *context, void *data, int count, ct_dtype dtype,
                                           ct_reduce_op op) {
    cti_mpi *mpi = (cti_mpi *)context;
    MPI_Datatype type = dtype == CT_FLOAT32   ? MPI_FLOAT
                        : dtype == CT_FLOAT64 ? MPI_DOUBLE
                        : dtype == CT_INT32   ? MPI_INT32_T
                                              : MPI_INT64_T;
    MPI_Op how = op == CT_REDUCE_SUM       ? MPI_SUM
                 : op == CT_REDUCE_PRODUCT ? MPI_PROD
                 : op == CT_REDUCE_MIN     ? MPI_MIN
                                           : MPI_MAX;
    return cti_mpi_status(
        MPI_Iallreduce(MPI_IN_PLACE, data, count, type, how, mpi->comm, &mpi->request));
}

static inline ct_status cti_mpi_broadcast(void *context, void *data, int bytes, int root) {
    cti_mpi *mpi = (cti_mpi *)context;
    return cti_mpi_status(MPI_Ibcast(data, bytes, MPI_BYTE, root, mpi->comm, &mpi->request));
}

static inline ct_status cti_mpi_all_gather(void *context, void *data, int bytes) {
    cti_mpi *mpi = (cti_mpi *)context;
    return cti_mpi_status(MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, data, bytes, MPI_BYTE,
                                         mpi->comm, &mpi->request));
}

static inline ct_status cti_mpi_test(void *context, bool *is_done) {
    int flag = 0;
    int code = MPI_Test(&((cti_mpi *)context)->request, &flag, MPI_STATUS_IGNORE);
    *is_done = flag != 0;
    return cti_mpi_status(code);
}

static inline void cti_mpi_release(void *context, bool is_clean) {
    if (is_clean)
        MPI_Comm_free(&((cti_mpi *)context)->comm);
    free(context);
}

/* A collective. The group has a communicator of its own, so your other messages cannot mix with
 * its. NULL on failure. */
static inline ct_process_group *ct_mpi_process_group(MPI_Comm comm) {
    cti_mpi *mpi = (cti_mpi *)malloc(sizeof *mpi);
    ct_transport transport = {sizeof transport,
                              0,
                              0,
                              cti_mpi_all_reduce,
                              cti_mpi_broadcast,
                              cti_mpi_all_gather,
                              cti_mpi_test,
                              cti_mpi_release,
                              mpi};
    if ((mpi ? cti_mpi_status(MPI_Comm_dup(comm, &mpi->comm))
             : ct_set_error(CT_ERROR_MEMORY, "mpi_process_group: out of memory")) != CT_OK ||
        !mpi) {
        free(mpi);
        return NULL;
    }
    MPI_Comm_set_errhandler(mpi->comm, MPI_ERRORS_RETURN);
    MPI_Comm_rank(mpi->comm, &transport.rank);
    MPI_Comm_size(mpi->comm, &transport.world_size);
    return ct_process_group_new(&transport);
}

#endif
#endif
