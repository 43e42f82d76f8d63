import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Java's client, driven by java.py. Each line of input is a JSON command, run on its own thread.
 * Each line of output is an event of one command, the last being "done" or "error".
 */
public class Peer {
    static final ObjectMapper JSON = new ObjectMapper();
    static final Duration POLL = Duration.ofMillis(50);
    static final Set<Integer> LEAVING = ConcurrentHashMap.newKeySet();

    final JsonNode command;
    final int id;
    final String topic;
    final Map<String, Object> settings = new HashMap<>();

    Peer(JsonNode command) {
        this.command = command;
        id = command.get("id").asInt();
        topic = command.path("topic").asText();
        command.path("settings").properties().forEach(
                each -> settings.put(each.getKey(), each.getValue().asText()));
    }

    public static void main(String[] arguments) throws IOException {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            new Thread(new Peer(JSON.readTree(line))::run).start();
        }
        // Input ends when the test process does, however that ends.
        Runtime.getRuntime().halt(0);
    }

    void run() {
        try {
            report("done", switch (command.get("command").asText()) {
                case "produce" -> produce();
                case "consume" -> consume();
                case "join" -> join();
                case "share" -> share();
                case "leave" -> LEAVING.add(command.get("member").asInt());
                default -> throw new IllegalArgumentException("unknown command: " + command);
            });
        } catch (Throwable error) {
            error.printStackTrace();
            report("error", error.toString());
        }
    }

    void report(String event, Object data) {
        try {
            byte[] line = JSON.writeValueAsBytes(Map.of("id", id, "event", event, "data", data));
            synchronized (System.out) {
                System.out.writeBytes(line);
                System.out.println();
            }
        } catch (IOException error) {
            throw new IllegalStateException(error);
        }
    }

    /** Returns the partition that each record went to. */
    List<Integer> produce() throws Exception {
        String transaction = command.path("transaction").textValue();
        var bytes = new ByteArraySerializer();
        try (var producer = new KafkaProducer<>(settings, bytes, bytes)) {
            if (transaction != null) {
                producer.initTransactions();
                producer.beginTransaction();
            }
            var sends = new ArrayList<Future<RecordMetadata>>();
            for (JsonNode record : command.get("records")) sends.add(producer.send(parse(record)));
            producer.flush();
            var partitions = new ArrayList<Integer>();
            for (var send : sends) partitions.add(send.get().partition());
            if ("commit".equals(transaction)) producer.commitTransaction();
            if ("abort".equals(transaction)) producer.abortTransaction();
            return partitions;
        }
    }

    ProducerRecord<byte[], byte[]> parse(JsonNode record) throws IOException {
        JsonNode partition = record.get("partition"), timestamp = record.get("timestamp");
        var parsed = new ProducerRecord<>(
                topic,
                partition.isNull() ? null : partition.asInt(),
                timestamp.isNull() ? null : timestamp.asLong(),
                record.get("key").binaryValue(),
                record.get("value").binaryValue());
        for (JsonNode header : record.get("headers")) {
            parsed.headers().add(header.get(0).asText(), header.get(1).binaryValue());
        }
        return parsed;
    }

    /** Returns every record up to the present end of the topic. */
    List<Object> consume() {
        try (var consumer = consumer()) {
            var partitions = consumer.partitionsFor(topic).stream()
                    .map(each -> new TopicPartition(topic, each.partition())).toList();
            consumer.assign(partitions);
            var ends = consumer.endOffsets(partitions);
            var records = new ArrayList<Object>();
            while (partitions.stream().anyMatch(each -> consumer.position(each) < ends.get(each))) {
                records.addAll(describe(consumer.poll(POLL)));
            }
            return records;
        }
    }

    /** Stays in a group until a "leave" names this command. */
    boolean join() {
        try (var consumer = consumer()) {
            consumer.subscribe(List.of(topic), new ConsumerRebalanceListener() {
                public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
                    report("assigned", partitions.stream().map(TopicPartition::partition).toList());
                }

                public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
                    report("revoked", partitions.stream().map(TopicPartition::partition).toList());
                }
            });
            while (!LEAVING.contains(id)) {
                var records = consumer.poll(POLL);
                if (!records.isEmpty()) report("records", describe(records));
            }
            return true;
        }
    }

    /** Stays in a share group until a "leave", and reports each record that it has accepted. */
    boolean share() {
        var bytes = new ByteArrayDeserializer();
        try (var consumer = new KafkaShareConsumer<>(settings, bytes, bytes)) {
            consumer.subscribe(List.of(topic));
            while (!LEAVING.contains(id)) {
                var records = consumer.poll(POLL);
                if (records.isEmpty()) continue;
                for (var outcome : consumer.commitSync().values()) {
                    if (outcome.isPresent()) throw outcome.get();
                }
                report("records", describe(records));
            }
            return true;
        }
    }

    KafkaConsumer<byte[], byte[]> consumer() {
        var bytes = new ByteArrayDeserializer();
        return new KafkaConsumer<>(settings, bytes, bytes);
    }

    static List<Object> describe(ConsumerRecords<byte[], byte[]> records) {
        var described = new ArrayList<Object>();
        for (var record : records) {
            var fields = new HashMap<String, Object>();
            fields.put("key", record.key());
            fields.put("value", record.value());
            fields.put("headers", Arrays.stream(record.headers().toArray())
                    .map(header -> Arrays.asList(header.key(), header.value())).toList());
            fields.put("timestamp", record.timestamp());
            fields.put("partition", record.partition());
            fields.put("offset", record.offset());
            described.add(fields);
        }
        return described;
    }
}
