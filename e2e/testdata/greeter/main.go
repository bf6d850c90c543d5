// Greeter serves TCP ports 3000 and 3001 and UDP port 3000. It prints who
// reached it, and tells them too. It ends when its standard input does.
package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"os"
)

func greet(local, client net.Addr) []byte {
	host, _, _ := net.SplitHostPort(client.String())
	_, port, _ := net.SplitHostPort(local.String())
	line := fmt.Appendf(nil, "%s %s from %s\n", local.Network(), port, host)
	_, _ = os.Stdout.Write(line)
	return line
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	for _, port := range []string{":3000", ":3001"} {
		listener := must(net.Listen("tcp", port))
		go func() {
			for {
				conn := must(listener.Accept())
				_, _ = conn.Write(greet(conn.LocalAddr(), conn.RemoteAddr()))
				_ = conn.Close()
			}
		}()
	}
	datagrams := must(net.ListenPacket("udp", ":3000"))
	go func() {
		for {
			_, client, err := datagrams.ReadFrom(make([]byte, 1))
			must(datagrams.WriteTo(greet(datagrams.LocalAddr(), must(client, err)), client))
		}
	}()
	fmt.Println("ready")
	must(io.Copy(io.Discard, os.Stdin))
}
