/* Runs a command under a seccomp policy like a container's. Usage: contained ERRNO COMMAND... */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define REFUSE(call) BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_##call, 0, 1), BPF_STMT(BPF_RET, refusal)

int main(int argc, char **argv) {
  if (argc < 3) return 2;
  unsigned refusal = SECCOMP_RET_ERRNO | atoi(argv[1]);
  struct sock_filter policy[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      REFUSE(personality), REFUSE(perf_event_open), REFUSE(bpf), REFUSE(userfaultfd), REFUSE(kcmp), REFUSE(pidfd_getfd),
      REFUSE(mount), REFUSE(fsopen), REFUSE(unshare), REFUSE(setns), REFUSE(open_by_handle_at),
      BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
  };
  struct sock_fprog program = {sizeof policy / sizeof *policy, policy};
  if (!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)) execvp(argv[2], argv + 2);
  perror("contained");
  return 127;
}
