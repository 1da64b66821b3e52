# The guest's first process, once its share is mounted. A connection to $port names a script in the
# share, and is then that script's input and output.
cat >/run/serve <<'END'
#!/bin/sh
read -r job
cd /tmp
setsid sh -c 'echo $$ >"/run/$1"; exec sh "$share/$1"' sh "$job" 2>&1
printf '\n[exit %d]\n' $?
END
chmod +x /run/serve
nc -ll -p "$port" -e /run/serve &
until netstat -ltn | grep -q ":$port "; do sleep 0.1; done
echo "ready for jobs"
wait
