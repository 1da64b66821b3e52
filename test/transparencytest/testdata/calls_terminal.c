// A pseudo-terminal, and a session on it.
// variants: plain thread+handled
#include "harness/harness.h"
#include <pty.h>
#include <termios.h>
#include <utmp.h>

static void read_exactly(int file, size_t count) {
	char text[64] = "";
	for (size_t done = 0; done < count;)
		done += MUST(read(file, text + done, count - done));
	show_bytes("read", text, count);
}

int main(void) {
	int master, slave, unread;
	struct winsize size = {24, 80};
	SHOW(openpty(&master, &slave, NULL, NULL, &size));
	SHOW(isatty(slave));
	SHOW(isatty(STDOUT_FILENO));
	memset(&size, 0, sizeof size);
	SHOW(ioctl(slave, TIOCGWINSZ, &size));
	SHOW(size.ws_col);
	struct termios modes = {0};
	SHOW(tcgetattr(slave, &modes));
	show_bytes("modes", &modes, sizeof modes);
	SHOW(write(master, "lime\177\177ne\n", 9));
	read_exactly(slave, 5);
	read_exactly(master, 14);
	SHOW(ioctl(slave, FIONREAD, &unread));
	SHOW(unread);
	modes.c_lflag &= ~(ICANON | ECHO);
	SHOW(RETRY(tcsetattr(slave, TCSAFLUSH, &modes)));
	SHOW(tcgetpgrp(slave));

	pid_t child = MUST(fork());
	if (child == 0) {
		signal(SIGINT, SIG_DFL);
		MUST(login_tty(slave));
		MUST(write(STDOUT_FILENO, "ready", 5));
		for (;;)
			pause();
	}
	close(slave);
	read_exactly(master, 5);
	SHOW(tcgetpgrp(master) == child);
	SHOW(tcgetsid(master) == getsid(child));
	SHOW(write(master, "\3", 1));
	reap(child);
	SHOW(read(master, &unread, 1));
	return 0;
}
