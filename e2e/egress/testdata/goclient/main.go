// Command goclient prints the page / from port 8080 of each of a name's addresses,
// or with -tls from port 443, after a handshake with a post-quantum key share.
package main

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"syscall"
)

func main() {
	serverName := flag.String("tls", "", "the server `NAME` to ask for")
	flag.Parse()
	var err error
	if *serverName != "" {
		err = fetchTLS(flag.Arg(0), *serverName)
	} else {
		err = fetchAll(flag.Arg(0))
	}
	if errors.Is(err, syscall.ECONNRESET) {
		fmt.Println("reset")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func fetchAll(name string) error {
	addresses, err := net.LookupHost(name)
	if err != nil {
		return err
	}
	for _, address := range addresses {
		conn, err := net.Dial("tcp", net.JoinHostPort(address, "8080"))
		if err != nil {
			return err
		}
		if err := fetch(conn, name); err != nil {
			return err
		}
	}
	return nil
}

func fetchTLS(name, serverName string) error {
	certificate, err := os.ReadFile("ca.pem")
	if err != nil {
		return err
	}
	config := &tls.Config{ServerName: serverName, RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(certificate)
	conn, err := tls.Dial("tcp", name+":443", config)
	if err != nil {
		return err
	}
	fmt.Println(conn.ConnectionState().CurveID)
	return fetch(conn, serverName)
}

func fetch(conn net.Conn, host string) error {
	defer conn.Close()
	if _, err := fmt.Fprintf(conn, "GET / HTTP/1.0\r\nHost: %s\r\n\r\n", host); err != nil {
		return err
	}
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	_, err = io.Copy(os.Stdout, reply.Body)
	return err
}
