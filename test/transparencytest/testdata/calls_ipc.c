// System V IPC and POSIX message queues.
// variants: plain thread+handled
// namespaces: yes
// i386: yes
#include "harness/harness.h"
#include <mqueue.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>

static void messages_and_semaphores(void) {
	int queue = MUST(msgget(IPC_PRIVATE, 0600)), set = MUST(semget(IPC_PRIVATE, 3, 0600));
	struct {
		long type;
		char text[8];
	} message = {5, "message"};
	pid_t child = MUST(fork());
	if (child == 0) {
		nap(10);
		MUST(msgsnd(queue, &message, 8, 0));
		nap(10);
		_exit(semop(set, &(struct sembuf){1, 3, 0}, 1));
	}
	memset(&message, 0, sizeof message);
	SHOW(RETRY(msgrcv(queue, &message, 4, 0, MSG_NOERROR)));
	printf("%ld %s\n", message.type, message.text);
	SHOW(RETRY(semop(set, &(struct sembuf){1, -1, 0}, 1)));
	reap(child);
	struct msqid_ds status;
	SHOW(msgctl(queue, IPC_STAT, &status));
	SHOW(status.msg_lspid == child);
	unsigned short values[4] = {9, 9, 9, 9};
	SHOW(semctl(set, 0, GETALL, values));
	show_bytes("values", values, sizeof values);
	SHOW(RETRY(semtimedop(set, &(struct sembuf){0, -1, 0}, 1, &(struct timespec){0, 1000})));
}

static void memory(void) {
	int segment = MUST(shmget(IPC_PRIVATE, 8192, 0600));
	char *first = (char *)MUST(shmat(segment, NULL, 0)), *second = (char *)MUST(shmat(segment, NULL, SHM_RDONLY));
	strcpy(first, "shared");
	nap(30);
	puts(second);
	struct shmid_ds status;
	SHOW(shmctl(segment, IPC_STAT, &status));
	SHOW(status.shm_nattch);
	SHOW(shmctl(segment, IPC_RMID, NULL));
	SHOW(shmdt(first) + shmdt(second));
	SHOW(shmctl(segment, IPC_STAT, &status));
}

static void posix_queue(void) {
	struct mq_attr attributes = {.mq_maxmsg = 2, .mq_msgsize = 8};
	mqd_t queue = MUST(mq_open("/queue", O_RDWR | O_CREAT, 0600, &attributes));
	SHOW(mq_send(queue, "low", 4, 1));
	SHOW(mq_send(queue, "high", 5, 9));
	SHOW(mq_timedsend(queue, "full", 5, 0, &(struct timespec){1, 0}));
	char text[8];
	unsigned priority;
	SHOW(mq_receive(queue, text, 8, &priority));
	printf("%s %u\n", text, priority);
	SHOW(mq_getattr(queue, &attributes));
	SHOW(attributes.mq_curmsgs);
}

int main(void) {
	messages_and_semaphores();
	memory();
	posix_queue();
	return 0;
}
