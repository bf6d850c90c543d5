#!/bin/sh
# PID 1 of a test's guest. The kernel's command line sets address and gateway.
export PATH=/bin

mkdir -p /proc /sys /run /tmp
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t tmpfs tmpfs /run
mount -t cgroup2 cgroup2 /sys/fs/cgroup
for module in /modules/*; do
	insmod "$module"
done

ip link set lo up
ip address add "${address:?}/30" dev eth0
ip link set eth0 up
ip route add default via "${gateway:?}"

while :; do
	palisade-guest serve --cgroup /workload >>/run/sensor.log 2>&1 &
	echo $! >/run/sensor.pid
	wait
	while [ -e /run/stay-down ]; do sleep 1; done
done &

stty -echo -onlcr
echo "the guest is up"
# Behind a pipe, the shell neither prompts nor edits lines.
cat | sh
