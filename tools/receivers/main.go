// Receivers runs one real receiver of events, for the tests of the sinks.
//
// It prints "ready" once it listens. The collector's receivers then print each record that they get as a line of JSON.
package main

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"flag"
	"fmt"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
)

var (
	port         = flag.Int("port", 0, "the loopback port to listen on")
	certificates = flag.String("certificates", "", "a directory with ca.pem, server.pem and server.key; clients need a certificate too")
	password     = flag.String("password", "", "if set, Kafka wants it of the user palisade")
)

func main() {
	flag.Parse()
	start := map[string]func() error{"otlp": startOTLP, "splunk": startSplunk, "kafka": startKafka}[flag.Arg(0)]
	err := errors.New("usage: receivers FLAGS otlp|splunk|kafka")
	if start != nil {
		err = start()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "receivers:", err)
		os.Exit(1)
	}
	fmt.Println("ready")
	for {
		time.Sleep(time.Hour)
	}
}

func startKafka() error {
	pair, pairErr := tls.LoadX509KeyPair(*certificates+"/server.pem", *certificates+"/server.key")
	authority, err := os.ReadFile(*certificates + "/ca.pem")
	if err := errors.Join(pairErr, err); err != nil {
		return err
	}
	clients := x509.NewCertPool()
	clients.AppendCertsFromPEM(authority)
	options := []kfake.Opt{
		kfake.Ports(*port), kfake.SeedTopics(3, "events"),
		kfake.TLS(&tls.Config{Certificates: []tls.Certificate{pair}, ClientCAs: clients, ClientAuth: tls.RequireAndVerifyClientCert}),
	}
	if *password != "" {
		options = append(options, kfake.EnableSASL(), kfake.Superuser("SCRAM-SHA-512", "palisade", *password))
	}
	_, err = kfake.NewCluster(options...)
	return err
}
