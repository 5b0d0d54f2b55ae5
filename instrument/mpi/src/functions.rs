//! The table of wrapped functions. `functions!` in `wrap.rs` describes the syntax of a row.

use std::ffi::c_int;

use crate::bytes::{Binding, Word};
use crate::{NO_SUCH_FUNCTION, Timer};
use gpuacct_symbol::Symbol;

irregular_functions! {
    MPI_Init(argc argv) mpi_init() ();
    MPI_Init_thread(argc argv required provided) mpi_init_thread(required provided) ();
    MPI_File_open(comm path mode info file) mpi_file_open(comm path mode info file) (length);
}

functions! {
    // Point to point. A receive counts the size of its buffer.
    MPI_Send mpi_send(buf count ty peer tag comm) [count] => |b| b.to_peer(peer, count, ty);
    MPI_Isend mpi_isend(buf count ty peer tag comm request) [count] => |b| b.to_peer(peer, count, ty);
    MPI_Bsend mpi_bsend(buf count ty peer tag comm) [count] => |b| b.to_peer(peer, count, ty);
    MPI_Ibsend mpi_ibsend(buf count ty peer tag comm request) [count] => |b| b.to_peer(peer, count, ty);
    MPI_Ssend mpi_ssend(buf count ty peer tag comm) [count] => |b| b.to_peer(peer, count, ty);
    MPI_Issend mpi_issend(buf count ty peer tag comm request) [count] => |b| b.to_peer(peer, count, ty);
    MPI_Rsend mpi_rsend(buf count ty peer tag comm) [count] => |b| b.to_peer(peer, count, ty);
    MPI_Irsend mpi_irsend(buf count ty peer tag comm request) [count] => |b| b.to_peer(peer, count, ty);
    MPI_Recv mpi_recv(buf count ty peer tag comm status) [count] => |b| b.buffer(count, ty);
    MPI_Irecv mpi_irecv(buf count ty peer tag comm request) [count] => |b| b.buffer(count, ty);
    MPI_Mrecv mpi_mrecv(buf count ty message status) [count] => |b| b.buffer(count, ty);
    MPI_Imrecv mpi_imrecv(buf count ty message request) [count] => |b| b.buffer(count, ty);
    MPI_Sendrecv mpi_sendrecv(sbuf scount sty peer stag rbuf rcount rty source rtag comm status) [scount rcount]
        => |b| b.to_peer(peer, scount, sty);
    MPI_Sendrecv_replace mpi_sendrecv_replace(buf count ty peer stag source rtag comm status) [count]
        => |b| b.to_peer(peer, count, ty);
    MPI_Probe mpi_probe(source tag comm status);
    MPI_Iprobe mpi_iprobe(source tag comm flag status);
    MPI_Mprobe mpi_mprobe(source tag comm message status);
    MPI_Improbe mpi_improbe(source tag comm flag message status);
    MPI_Start mpi_start(request);
    MPI_Startall mpi_startall(count requests);
    MPI_Wait mpi_wait(request status);
    MPI_Waitall mpi_waitall(count requests statuses);
    MPI_Waitany mpi_waitany(count requests index status);
    MPI_Waitsome mpi_waitsome(count requests done indices statuses);
    MPI_Test mpi_test(request flag status);
    MPI_Testall mpi_testall(count requests flag statuses);
    MPI_Testany mpi_testany(count requests index flag status);
    MPI_Testsome mpi_testsome(count requests done indices statuses);

    // Collectives count this rank's block, and the all-to-alls what it receives from all its peers.
    MPI_Barrier mpi_barrier(comm);
    MPI_Ibarrier mpi_ibarrier(comm request);
    MPI_Bcast mpi_bcast(buf count ty root comm) [count] => |b| b.to_peer(root, count, ty);
    MPI_Ibcast mpi_ibcast(buf count ty root comm request) [count] => |b| b.to_peer(root, count, ty);
    MPI_Reduce mpi_reduce(sbuf rbuf count ty op root comm) [count] => |b| b.to_peer(root, count, ty);
    MPI_Ireduce mpi_ireduce(sbuf rbuf count ty op root comm request) [count] => |b| b.to_peer(root, count, ty);
    MPI_Allreduce mpi_allreduce(sbuf rbuf count ty op comm) [count] => |b| b.buffer(count, ty);
    MPI_Iallreduce mpi_iallreduce(sbuf rbuf count ty op comm request) [count] => |b| b.buffer(count, ty);
    MPI_Scan mpi_scan(sbuf rbuf count ty op comm) [count] => |b| b.buffer(count, ty);
    MPI_Iscan mpi_iscan(sbuf rbuf count ty op comm request) [count] => |b| b.buffer(count, ty);
    MPI_Exscan mpi_exscan(sbuf rbuf count ty op comm) [count] => |b| b.buffer(count, ty);
    MPI_Iexscan mpi_iexscan(sbuf rbuf count ty op comm request) [count] => |b| b.buffer(count, ty);
    MPI_Reduce_scatter_block mpi_reduce_scatter_block(sbuf rbuf count ty op comm) [count]
        => |b| b.buffer(count, ty);
    MPI_Ireduce_scatter_block mpi_ireduce_scatter_block(sbuf rbuf count ty op comm request) [count]
        => |b| b.buffer(count, ty);
    MPI_Reduce_scatter mpi_reduce_scatter(sbuf rbuf counts ty op comm) => |b| b.own_block(counts, ty, comm);
    MPI_Ireduce_scatter mpi_ireduce_scatter(sbuf rbuf counts ty op comm request)
        => |b| b.own_block(counts, ty, comm);
    MPI_Gather mpi_gather(sbuf scount sty rbuf rcount rty root comm) [scount rcount]
        => |b| if b.is_root(root, comm)? { b.buffer(rcount, rty) } else { b.buffer(scount, sty) };
    MPI_Igather mpi_igather(sbuf scount sty rbuf rcount rty root comm request) [scount rcount]
        => |b| if b.is_root(root, comm)? { b.buffer(rcount, rty) } else { b.buffer(scount, sty) };
    MPI_Scatter mpi_scatter(sbuf scount sty rbuf rcount rty root comm) [scount rcount]
        => |b| if b.is_root(root, comm)? { b.buffer(scount, sty) } else { b.buffer(rcount, rty) };
    MPI_Iscatter mpi_iscatter(sbuf scount sty rbuf rcount rty root comm request) [scount rcount]
        => |b| if b.is_root(root, comm)? { b.buffer(scount, sty) } else { b.buffer(rcount, rty) };
    MPI_Gatherv mpi_gatherv(sbuf scount sty rbuf rcounts displs rty root comm)
        => |b| if b.is_root(root, comm)? { b.own_block(rcounts, rty, comm) } else { b.buffer(scount, sty) };
    MPI_Igatherv mpi_igatherv(sbuf scount sty rbuf rcounts displs rty root comm request)
        => |b| if b.is_root(root, comm)? { b.own_block(rcounts, rty, comm) } else { b.buffer(scount, sty) };
    MPI_Scatterv mpi_scatterv(sbuf scounts displs sty rbuf rcount rty root comm)
        => |b| if b.is_root(root, comm)? { b.own_block(scounts, sty, comm) } else { b.buffer(rcount, rty) };
    MPI_Iscatterv mpi_iscatterv(sbuf scounts displs sty rbuf rcount rty root comm request)
        => |b| if b.is_root(root, comm)? { b.own_block(scounts, sty, comm) } else { b.buffer(rcount, rty) };
    MPI_Allgather mpi_allgather(sbuf scount sty rbuf rcount rty comm) [scount rcount]
        => |b| b.buffer(rcount, rty);
    MPI_Iallgather mpi_iallgather(sbuf scount sty rbuf rcount rty comm request) [scount rcount]
        => |b| b.buffer(rcount, rty);
    MPI_Allgatherv mpi_allgatherv(sbuf scount sty rbuf rcounts displs rty comm)
        => |b| b.own_block(rcounts, rty, comm);
    MPI_Iallgatherv mpi_iallgatherv(sbuf scount sty rbuf rcounts displs rty comm request)
        => |b| b.own_block(rcounts, rty, comm);
    MPI_Alltoall mpi_alltoall(sbuf scount sty rbuf rcount rty comm) [scount rcount]
        => |b| b.blocks(rcount, rty, comm);
    MPI_Ialltoall mpi_ialltoall(sbuf scount sty rbuf rcount rty comm request) [scount rcount]
        => |b| b.blocks(rcount, rty, comm);
    MPI_Alltoallv mpi_alltoallv(sbuf scounts sdispls sty rbuf rcounts rdispls rty comm)
        => |b| b.all_blocks(rcounts, rty, comm);
    MPI_Ialltoallv mpi_ialltoallv(sbuf scounts sdispls sty rbuf rcounts rdispls rty comm request)
        => |b| b.all_blocks(rcounts, rty, comm);
    MPI_Alltoallw mpi_alltoallw(sbuf scounts sdispls stys rbuf rcounts rdispls rtys comm);
    MPI_Ialltoallw mpi_ialltoallw(sbuf scounts sdispls stys rbuf rcounts rdispls rtys comm request);
    MPI_Neighbor_allgather mpi_neighbor_allgather(sbuf scount sty rbuf rcount rty comm) [scount rcount];
    MPI_Ineighbor_allgather mpi_ineighbor_allgather(sbuf scount sty rbuf rcount rty comm request) [scount rcount];
    MPI_Neighbor_allgatherv mpi_neighbor_allgatherv(sbuf scount sty rbuf rcounts displs rty comm);
    MPI_Ineighbor_allgatherv mpi_ineighbor_allgatherv(sbuf scount sty rbuf rcounts displs rty comm request);
    MPI_Neighbor_alltoall mpi_neighbor_alltoall(sbuf scount sty rbuf rcount rty comm) [scount rcount];
    MPI_Ineighbor_alltoall mpi_ineighbor_alltoall(sbuf scount sty rbuf rcount rty comm request) [scount rcount];
    MPI_Neighbor_alltoallv mpi_neighbor_alltoallv(sbuf scounts sdispls sty rbuf rcounts rdispls rty comm);
    MPI_Ineighbor_alltoallv mpi_ineighbor_alltoallv(sbuf scounts sdispls sty rbuf rcounts rdispls rty comm request);
    MPI_Neighbor_alltoallw mpi_neighbor_alltoallw(sbuf scounts sdispls stys rbuf rcounts rdispls rtys comm);
    MPI_Ineighbor_alltoallw mpi_ineighbor_alltoallw(sbuf scounts sdispls stys rbuf rcounts rdispls rtys comm request);

    // One-sided communication.
    MPI_Put mpi_put(buf count ty peer disp tcount tty win) [count tcount] => |b| b.to_peer(peer, count, ty);
    MPI_Rput mpi_rput(buf count ty peer disp tcount tty win request) [count tcount]
        => |b| b.to_peer(peer, count, ty);
    MPI_Get mpi_get(buf count ty peer disp tcount tty win) [count tcount] => |b| b.to_peer(peer, count, ty);
    MPI_Rget mpi_rget(buf count ty peer disp tcount tty win request) [count tcount]
        => |b| b.to_peer(peer, count, ty);
    MPI_Accumulate mpi_accumulate(buf count ty peer disp tcount tty op win) [count tcount]
        => |b| b.to_peer(peer, count, ty);
    MPI_Raccumulate mpi_raccumulate(buf count ty peer disp tcount tty op win request) [count tcount]
        => |b| b.to_peer(peer, count, ty);
    MPI_Get_accumulate mpi_get_accumulate(buf count ty rbuf rcount rty peer disp tcount tty op win) [count rcount tcount]
        => |b| b.to_peer(peer, rcount, rty);
    MPI_Fetch_and_op mpi_fetch_and_op(buf rbuf ty peer disp op win);
    MPI_Compare_and_swap mpi_compare_and_swap(buf compared rbuf ty peer disp win);
    MPI_Win_create mpi_win_create(base size unit info comm win);
    MPI_Win_free mpi_win_free(win);
    MPI_Win_fence mpi_win_fence(assertion win);
    MPI_Win_start mpi_win_start(group assertion win);
    MPI_Win_complete mpi_win_complete(win);
    MPI_Win_post mpi_win_post(group assertion win);
    MPI_Win_wait mpi_win_wait(win);
    MPI_Win_lock mpi_win_lock(kind peer assertion win);
    MPI_Win_unlock mpi_win_unlock(peer win);
    MPI_Win_lock_all mpi_win_lock_all(assertion win);
    MPI_Win_unlock_all mpi_win_unlock_all(win);
    MPI_Win_flush mpi_win_flush(peer win);
    MPI_Win_flush_all mpi_win_flush_all(win);
    MPI_Win_flush_local mpi_win_flush_local(peer win);

    // Files.
    MPI_File_read mpi_file_read(file buf count ty status) [count] => |b| b.buffer(count, ty);
    MPI_File_read_all mpi_file_read_all(file buf count ty status) [count] => |b| b.buffer(count, ty);
    MPI_File_read_shared mpi_file_read_shared(file buf count ty status) [count] => |b| b.buffer(count, ty);
    MPI_File_read_ordered mpi_file_read_ordered(file buf count ty status) [count] => |b| b.buffer(count, ty);
    MPI_File_read_at mpi_file_read_at(file offset buf count ty status) [count] => |b| b.buffer(count, ty);
    MPI_File_read_at_all mpi_file_read_at_all(file offset buf count ty status) [count]
        => |b| b.buffer(count, ty);
    MPI_File_write mpi_file_write(file buf count ty status) [count] => |b| b.buffer(count, ty);
    MPI_File_write_all mpi_file_write_all(file buf count ty status) [count] => |b| b.buffer(count, ty);
    MPI_File_write_shared mpi_file_write_shared(file buf count ty status) [count] => |b| b.buffer(count, ty);
    MPI_File_write_ordered mpi_file_write_ordered(file buf count ty status) [count]
        => |b| b.buffer(count, ty);
    MPI_File_write_at mpi_file_write_at(file offset buf count ty status) [count] => |b| b.buffer(count, ty);
    MPI_File_write_at_all mpi_file_write_at_all(file offset buf count ty status) [count]
        => |b| b.buffer(count, ty);
    MPI_File_sync mpi_file_sync(file);
    MPI_File_close mpi_file_close(file);

    // Communicators and finalisation.
    MPI_Comm_dup mpi_comm_dup(comm new);
    MPI_Comm_create mpi_comm_create(comm group new);
    MPI_Comm_split mpi_comm_split(comm colour key new);
    MPI_Comm_split_type mpi_comm_split_type(comm kind key info new);
    MPI_Comm_free mpi_comm_free(comm);
    MPI_Cart_create mpi_cart_create(comm rank sizes periods reorder new);
    MPI_Intercomm_create mpi_intercomm_create(comm leader bridge remote tag new);
    MPI_Intercomm_merge mpi_intercomm_merge(comm high new);
    MPI_Finalize mpi_finalize();
}
