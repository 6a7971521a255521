import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.retry.RetryNTimes;
import ru.fix.aggregating.profiler.NoopProfiler;
import ru.fix.dynamic.property.api.DynamicProperty;
import ru.fix.zookeeper.instance.registry.MinFreeInstanceIdGenerator;
import ru.fix.zookeeper.instance.registry.ServiceInstanceIdRegistry;
import ru.fix.zookeeper.instance.registry.ServiceInstanceIdRegistryConfig;
import ru.fix.zookeeper.lock.LockIdentity;
import ru.fix.zookeeper.lock.PersistentExpiringDistributedLock;
import ru.fix.zookeeper.utils.ZkTreePrinter;

/** The real jfix-zookeeper. Its arguments are host:port and a base; it reads and answers lines of JSON. */
public class Jfix {
    static final ObjectMapper JSON = new ObjectMapper();
    static final Map<String, PersistentExpiringDistributedLock> LOCKS = new HashMap<>();
    static CuratorFramework curator;
    static ServiceInstanceIdRegistry registry;
    static String base;

    public static void main(String[] arguments) throws Exception {
        base = arguments[1];
        curator = CuratorFrameworkFactory.newClient(arguments[0], new RetryNTimes(3, 100));
        curator.start();
        registry = new ServiceInstanceIdRegistry(curator, new MinFreeInstanceIdGenerator(100), base,
                DynamicProperty.of(new ServiceInstanceIdRegistryConfig()), new NoopProfiler());
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var output = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        for (String line; (line = input.readLine()) != null; ) {
            output.println(JSON.writeValueAsString(obey(JSON.readTree(line))));
        }
        System.exit(0);
    }

    static Object obey(JsonNode command) throws Exception {
        String name = command.get(1).asText();
        String path = base + "/" + name;
        switch (command.get(0).asText()) {
            case "acquire":
                return lock(path).expirableAcquire(seconds(command.get(2)), seconds(command.get(3)));
            case "renew":
                return lock(path).checkAndProlong(seconds(command.get(2)));
            case "release":
                return lock(path).release();
            case "state":
                return PersistentExpiringDistributedLock.readLockNodeState(curator, path).name();
            case "register":
                return Integer.parseInt(registry.register(name));
            case "unregister":
                registry.unregister(name, command.get(2).asText());
                return true;
            case "tree":
                return new ZkTreePrinter(curator).print(name, command.get(2).asBoolean());
            default:
                throw new IllegalArgumentException(command.toString());
        }
    }

    static PersistentExpiringDistributedLock lock(String path) throws Exception {
        if (!LOCKS.containsKey(path)) {
            LOCKS.put(path, new PersistentExpiringDistributedLock(curator, new LockIdentity(path, "from the JVM")));
        }
        return LOCKS.get(path);
    }

    static Duration seconds(JsonNode value) {
        return Duration.ofMillis(Math.round(value.asDouble() * 1000));
    }
}
