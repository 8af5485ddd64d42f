import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Instant;
import java.util.*;
import java.util.concurrent.CountDownLatch;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.*;
import org.apache.kafka.streams.processor.api.*;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.*;

/**
 * The workload of job.py on Kafka Streams' Processor API, in its fastest durable form: in-memory stores with
 * changelogs, a large record cache, and partition-local counts.
 */
public class RecentRuleCounter implements Processor<String, byte[], Void, Void> {
    static final long SESSION_GAP_MS = 1_800_000;
    static final int MAX_SESSION_CLICKS = 1000;
    static final ObjectMapper JSON_MAPPER = new ObjectMapper();
    static CountDownLatch remainingEvents;

    KeyValueStore<String, String> sessions;
    KeyValueStore<String, Long> counts;

    @Override
    public void init(ProcessorContext<Void, Void> context) {
        sessions = context.getStateStore("sessions");
        counts = context.getStateStore("counts");
    }

    @Override
    public void process(Record<String, byte[]> record) {
        JsonNode event;
        try {
            event = JSON_MAPPER.readTree(record.value());
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
        boolean isNativeEvent = event.has("page");
        String page = isNativeEvent ? event.get("page").asText() : event.get("properties").get("url").asText().split("\\?")[0];
        long timestampMs = Instant.parse(event.get(isNativeEvent ? "time" : "timestamp").asText()).toEpochMilli();

        List<String> pages = new ArrayList<>(4);
        int clickCount = 0;
        String storedSession = sessions.get(record.key());
        if (storedSession != null) {
            String[] fields = storedSession.split(" ");
            if (timestampMs - Long.parseLong(fields[0]) <= SESSION_GAP_MS) {
                clickCount = Integer.parseInt(fields[1]);
                pages.addAll(Arrays.asList(fields).subList(2, fields.length));
            }
        }
        if (clickCount < MAX_SESSION_CLICKS && (pages.isEmpty() || !pages.get(pages.size() - 1).equals(page))) {
            clickCount++;
            pages.add(page);
            for (int start = 0; start < pages.size() - 1; start++) {
                String rule = String.join(" ", pages.subList(start, pages.size()));
                Long count = counts.get(rule);
                counts.put(rule, count == null ? 1 : count + 1);
            }
            if (pages.size() > 3) pages.remove(0);
        }
        sessions.put(record.key(), timestampMs + " " + clickCount + " " + String.join(" ", pages));
        remainingEvents.countDown();
    }

    public static void main(String[] arguments) throws Exception {
        String topic = arguments[1];
        remainingEvents = new CountDownLatch(Integer.parseInt(arguments[2]));
        Topology topology = new Topology()
            .addSource("events", Serdes.String().deserializer(), Serdes.ByteArray().deserializer(), topic)
            .addProcessor("recent", RecentRuleCounter::new, "events")
            .addStateStore(Stores.keyValueStoreBuilder(Stores.inMemoryKeyValueStore("sessions"), Serdes.String(), Serdes.String()).withCachingEnabled(), "recent")
            .addStateStore(Stores.keyValueStoreBuilder(Stores.inMemoryKeyValueStore("counts"), Serdes.String(), Serdes.Long()).withCachingEnabled(), "recent");
        Properties config = new Properties();
        config.put(StreamsConfig.APPLICATION_ID_CONFIG, topic);
        config.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, arguments[0]);
        config.put(StreamsConfig.STATE_DIR_CONFIG, arguments[3]);
        config.put(StreamsConfig.STATESTORE_CACHE_MAX_BYTES_CONFIG, 256L << 20);
        config.put(StreamsConfig.producerPrefix("batch.size"), 200_000);
        KafkaStreams streams = new KafkaStreams(topology, config);
        streams.start();
        remainingEvents.await();
        streams.close(); // Flushes the caches to the changelogs.
        System.out.println("done");
        System.in.read();

        // Read the counts back from the changelog, which also verifies that they are durable.
        streams = new KafkaStreams(topology, config);
        streams.start();
        while (streams.state() != KafkaStreams.State.RUNNING) Thread.sleep(100);
        ReadOnlyKeyValueStore<String, Long> store =
            streams.store(StoreQueryParameters.fromNameAndType("counts", QueryableStoreTypes.keyValueStore()));
        Map<String, Long> totalCounts = new HashMap<>();
        store.all().forEachRemaining(entry -> totalCounts.merge(entry.key, entry.value, Long::sum));
        StringJoiner line = new StringJoiner(" ");
        totalCounts.values().forEach(count -> line.add(count.toString()));
        System.out.println(line);
        System.exit(0);
    }
}
